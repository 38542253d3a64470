"""Signing in with OAuth, which takes a person at a terminal. The tokens' use is in vats/oauth/."""
