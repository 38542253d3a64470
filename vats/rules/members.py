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
    return _kept(value, tuple(tuple(name.split(".")) if name else () for name in names), repeats)


def _kept(value: object, paths: tuple[tuple[str, ...], ...], repeats: bool) -> object:
    if () in paths:
        return value
    if isinstance(value, list):
        items = [_kept(item, paths, repeats) for item in value]
        return items if repeats else list({repr(item): item for item in items}.values())
    is_outlined = (OUTLINE,) in paths
    if isinstance(value, dict):
        return dict.fromkeys(value if is_outlined else ()) | {
            key: _kept(item, inner, repeats)
            for key, item in value.items()
            if (inner := _inside(key, paths))
        }
    if isinstance(value, str) and is_outlined:
        return value[:MAX_START_CHARS]
    return "…" if isinstance(value, str) and value else value  # It has no inside, whatever it says.


def _inside(key: str, paths: tuple[tuple[str, ...], ...]) -> tuple[tuple[str, ...], ...]:
    return tuple(path[1:] for path in paths if may_be_read_as(key, path[0]))
