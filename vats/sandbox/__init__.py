"""The engine that runs untrusted code (Monty), its OS jail, and those for ordinary programs."""
