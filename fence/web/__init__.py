"""The page and the OpenAI-style endpoint, served on loopback by a process of their own."""
