"""Loans as an MCP server. It holds the keys, and its client sees none."""
