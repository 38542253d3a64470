"""Which members of a JSON value a dotted name reaches."""

from collections.abc import Iterable

# As a name's last part: of an object only its members' names count, and of text only its start.
OUTLINE = "*"
MAX_START_CHARS = 100
LEFT_OUT = "(the whole body)"  # The member that stands in the ledger for what no rule was shown.


def may_be_read_as(key: str, name: str) -> bool:
    """Some servers, as those in Go do, take Owner for owner. Others take to[] for to."""
    return name.casefold() in (key.casefold(), key.partition("[")[0].casefold())


def only(value: object, names: Iterable[str], *, repeats: bool) -> object:
    """All of `value` that a rule on one of those names can tell from anything else. Without
    `repeats`, the lists on the way to a name keep one of each item."""
    return _Names([name.split(".") if name else [] for name in names], repeats).kept(value)


class _Names:
    """What is left of the names, at one depth. A conversation has the same keys again and again,
    so each is matched once."""

    def __init__(self, paths: list[list[str]], repeats: bool) -> None:
        self._paths, self._repeats = paths, repeats
        self._is_whole, self._is_outlined = [] in paths, [OUTLINE] in paths
        self._inside: dict[str, _Names | None] = {}

    def kept(self, value: object) -> object:
        if self._is_whole:
            return value
        if isinstance(value, list):
            items = list(map(self.kept, value))
            return items if self._repeats else list({repr(item): item for item in items}.values())
        if isinstance(value, dict):
            kept: dict[str, object] = dict.fromkeys(value) if self._is_outlined else {}
            for key, item in value.items():
                if inner := self._inside[key] if key in self._inside else self._match(key):
                    kept[key] = inner.kept(item)
            return kept
        if isinstance(value, str) and value:  # It has no inside, whatever it says.
            return value[:MAX_START_CHARS] if self._is_outlined else "…"
        return value

    def _match(self, key: str) -> "_Names | None":
        paths = [path[1:] for path in self._paths if may_be_read_as(key, path[0])]
        self._inside[key] = _Names(paths, self._repeats) if paths else None
        return self._inside[key]
