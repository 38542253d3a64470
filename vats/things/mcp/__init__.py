"""MCP servers as things: each tool is a method."""
