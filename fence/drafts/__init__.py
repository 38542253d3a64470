"""Drafts: calls that have not been made yet, which the owner reads, and applies or discards.

`opening` makes the copy that a program works in, `scanning` and `commits` read what it left, and
`commands` shows and applies that, with the calls that a `draft` rule has `kept`.

Once a program has run, all under the draft's `files` is
hostile: it is read only through `disk`, and git touches its `.git` only in a jail.
"""
