"""With this folder on PYTHONPATH, our processes take the way that they take on macOS. The library
then applies Landlock, which filters connections by port alone: it is for tests only."""

from vats.sandbox import seatbelt_gate

seatbelt_gate.PLATFORMS.add("linux")
