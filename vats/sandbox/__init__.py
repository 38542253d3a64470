"""The engine that runs untrusted code (Monty), and the OS jail round it."""
