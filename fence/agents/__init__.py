"""Declared agents, on the owner's side: running one, keeping one for the page, measuring one."""
