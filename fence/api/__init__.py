"""The Python API. pycapnp stays out of the user's process: a steward, in a process of its own,
holds the `Owner` capability and is the vat of the user's objects."""
