"""The story that `fence demo` plays."""
