"""The catalog of rules. Nothing here does I/O, and the clock is passed in."""
