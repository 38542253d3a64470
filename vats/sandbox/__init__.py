"""The engines that run untrusted code (CPython, Monty), their jails, and ordinary programs'."""
