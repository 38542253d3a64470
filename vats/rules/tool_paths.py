"""Which of a tool's paths some patterns name.

Unlike our own folder, a tool takes whole paths, may expand what it is given, and starts a relative
path wherever it likes. So whatever could be read in two ways is refused.
"""

import re
from collections.abc import Sequence

from vats.rules.scopes import normal, scope_of

# A home, a variable, an option, git's pathspec magic, a URL, or quotes and spaces that get trimmed.
_MAY_LEAD_ANYWHERE = re.compile(r"""^[~$%:"'\s-]|^[A-Za-z][\w+.-]*:|["'\s]$""")
_MAY_EXPAND = re.compile(r"[*?\[{$]")


def has_path(patterns: Sequence[str], excluded: Sequence[str], path: str) -> bool:
    """A pattern that starts with / is for whole paths. Raises ValueError if `path` is unclear."""
    if _MAY_LEAD_ANYWHERE.search(path) or (excluded and _MAY_EXPAND.search(path)):
        raise ValueError(f"the tool might expand {path[:200]!r}; write the path out")
    if ".." in path.split("/"):
        raise ValueError("a path has no .. in it; write where it leads")
    is_whole = path.startswith("/")
    if not is_whole and any(each.startswith("/") for each in excluded):
        raise ValueError("give the whole path, which starts with /")
    fitting = tuple(each for each in patterns if each.startswith("/") == is_whole)
    anywhere = tuple(each if each.startswith("/") else f"**/{each}" for each in excluded)
    plain = normal(path.lstrip("/"))
    return bool(fitting or not patterns) and scope_of(fitting, anywhere).has_folder(plain)
