"""`fence exec`: any program as a tenant. See docs/guides/exec.md, and read run.py first.

A run has to start quickly, so what only some runs need is imported where it is used.
"""
