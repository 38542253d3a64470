"""The `fence` command."""
