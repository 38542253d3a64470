"""The story that `fence demo` plays."""

REQUEST = "Here is my mower. Start it, then push it 15 cells."
