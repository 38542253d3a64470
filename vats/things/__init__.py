"""The things, and the bare vat that serves them. A new one is a schema and a module."""
