"""A tenant's error in its author's terms, with what to write instead."""

import re
from collections.abc import Mapping

from vats.holder import Held
from vats.interfaces import suggest
from vats.sandbox.engine import Raised

_MAX_CHARS = 2000


def explained(raised: Raised, things: Mapping[str, Held]) -> str:
    text = str(raised)[:_MAX_CHARS]
    if unknown := re.search(r"'_Stub' object has no attribute '(\w+)'", text):
        methods = [name for held in things.values() for name in held.thing.interface.methods]
        hint = suggest(unknown[1], dict.fromkeys(methods))
        return f"AttributeError: that thing has no method {unknown[1]!r}; {hint}"
    text = text.replace("'_Stub'", "'thing'").replace("'_Result'", "'struct'")
    return text + _about_missing_name(raised, things)


def _about_missing_name(raised: Raised, things: Mapping[str, Held]) -> str:
    """Models like to build or import the very thing that they were handed."""
    missing = re.search(r"'(\w+)'", raised.message)
    if not missing or not issubclass(raised.kind, NameError | ImportError):
        return ""
    for name, held in things.items():
        if missing[1].lower() in (name.lower(), held.thing.interface.name.lower()):
            if len(raised.lines) > 1:
                return f"; a tenant holds only what it is given, as in spawn(code, {name}={name})"
            return f"; `{name}` already exists, so use it without making or importing it"
    return ""
