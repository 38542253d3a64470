"""Before Python 3.11.5, as on Debian 12, `(?:ab)*+` keeps the `a` of a try that fails.

Rules would then read a text differently there. `(?>ab)*+` means the same, and works everywhere.
"""

import importlib
import re
from re import _constants, _parser

from support.world import ROOT

SAFE = {"LITERAL", "NOT_LITERAL", "ANY", "IN", "ATOMIC_GROUP"}


def has_unsafe_repeat(tree):
    if not isinstance(tree, tuple | list | _parser.SubPattern):
        return False
    if isinstance(tree, tuple) and tree[0] is _constants.POSSESSIVE_REPEAT:
        body = tree[1][2]
        if len(body) > 1 or body[0][0].name not in SAFE:
            return True
    return any(map(has_unsafe_repeat, tree))


def test_a_group_that_is_repeated_possessively_is_atomic():
    assert has_unsafe_repeat(_parser.parse("x|(?:ab)*+"))
    files = [path for top in ("fence", "harness", "vats") for path in (ROOT / top).rglob("*.py")]
    for path in (each for each in files if re.search(r"\)([*+?]|\{[\d,]+\})\+", each.read_text())):
        module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for name, value in vars(module).items():
            if isinstance(value, re.Pattern):
                assert not has_unsafe_repeat(_parser.parse(value.pattern, value.flags)), (
                    path,
                    name,
                )
