"""Declared agents: a spec, its guards, and the turn that keeps to them."""
