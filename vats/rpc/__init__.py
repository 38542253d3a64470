"""Cap'n Proto RPC on trio: the only code that imports pycapnp.

pycapnp ends the interpreter on many a misuse, some of which a peer can provoke. So none of its
objects leaves this package: the rest of the program sees `Capability`, plain values and the
types of `vats.interfaces`, and everything is checked against those before pycapnp is asked.
"""
