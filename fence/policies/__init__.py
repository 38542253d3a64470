"""Policies that nobody has to write: suggesting one, and showing what one would do.

All of it is pure, and none is trusted: it only writes ordinary rules, which the governor applies.
"""
