"""The `.capnp` contracts, installed as package data under `vats.schema`."""
