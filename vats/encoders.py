"""`json.dumps` builds its encoder afresh each time, which for a small value is most of the work."""

from _json import encode_basestring_ascii, make_encoder
from collections.abc import Callable
from json import JSONEncoder
from typing import Any


def json_encoder(**options: Any) -> Callable[[Any], str]:
    """Gives what `json.dumps` would with these options, for a value with no cycle. It heeds neither
    `indent` nor `ensure_ascii`."""
    e = JSONEncoder(**options)
    rest = e.key_separator, e.item_separator, e.sort_keys, e.skipkeys, e.allow_nan
    pieces = make_encoder(None, e.default, encode_basestring_ascii, None, *rest)
    return lambda value: "".join(pieces(value, 0))
