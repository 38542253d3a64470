"""A web API behind its owner's credential, or the public web.

`vats.urls` says where a call leads, and `headers` and `locations` what the owner adds to it.
`thing` records it, and `exchange` sends it, to the public web only through `public`. `download`
reads a bounded part of the answer, and `replies` makes of that what the caller gets. A jailed
program's requests go by `vats.proxy` instead, with the headers that `passing` allows.
"""
