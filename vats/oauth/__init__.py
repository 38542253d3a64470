"""OAuth tokens, for any kind of thing: how they are kept, sent and refreshed.

Signing in takes a person, and is in fence/sign_in/, which no vat can import.
"""
