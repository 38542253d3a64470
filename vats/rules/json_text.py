"""Blanks members of the JSON in a text, and leaves the rest as it was written.

Tools print JSON among prose, a value to a line, cut short, or as Python's repr. No parser takes
all that, so this follows only quotes and brackets, and knows a member wherever it stands.
"""

import json
import re
from collections.abc import Callable

_LONGEST_PATH = 256  # A rule's names are shorter, and are compared with a path's end.
_DEEPEST = 8  # Of JSON in a string in JSON.
_STRING = r"""(?:"(?>[^"\\]++|\\.)*+(?:"|\\?\Z)|'(?>[^'\\]++|\\.)*+(?:'|\\?\Z))"""
_SPACE = r"(?>\s++|(?<=[\r\n])data:)*+"  # Each line of an event stream starts so.
# Prose has stray quotes, so a string counts only where JSON would have one.
_TOKEN = re.compile(
    rf"""(?<!\\)(?P<name>"(?>[^"\\\n]++|\\.)*+"|'(?>[^'\\\n]++|\\.)*+'){_SPACE}:{_SPACE}"""
    r"|(?:\A|(?<=[\[,\n]))[ \t\ufeff]*+(?:data: *+)?"
    rf"(?P<text>{_STRING})(?=\s*+[,}}\]]|[ \t\r]*+(?:\n|\Z))"
    r"|(?P<opens>[{\[])|(?P<closes>[}\]])",
    re.DOTALL,
)
_VALUE = re.compile(
    rf"(?P<text>{_STRING})(?=\s*+[,}}\]]|[ \t\r]*+(?:\n|\Z))|(?P<opens>[{{\[])", re.S
)
_IN_VALUE = re.compile(rf"(?<!\w){_STRING}|[\[\]{{}}(),\n]", re.DOTALL)
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|(.))", re.DOTALL)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f"}


def blanked(text: str, path: str, is_hidden: Callable[[str], bool], depth: int = 0) -> str:
    """`path` is the text's own, dotted. `is_hidden` is asked about each member's."""
    if ":" not in text and "\\u" not in text:
        return text
    if depth > _DEEPEST:
        return ""
    pieces, copied, at, paths = [], 0, 0, [path]
    while (token := _TOKEN.search(text, at)) is not None:
        at, path = token.end(), paths[-1]
        if token["name"]:
            path = f"{path}.{_unquoted(token['name'])}"[-_LONGEST_PATH:]
            if is_hidden(path):
                pieces += [text[copied:at], "null"]
                copied = at = _end_of_value(text, at)
                continue
            if (token := _VALUE.match(text, at)) is None:
                continue
            at = token.end()
        if token["opens"]:
            paths.append(path)
        elif not token["text"]:
            del paths[max(len(paths) - 1, 1) :]
        elif (
            kept := blanked(inner := _unquoted(token["text"]), path, is_hidden, depth + 1)
        ) != inner:
            pieces += [text[copied : token.start("text")], json.dumps(kept)]
            copied = at
    return "".join([*pieces, text[copied:]])


def _end_of_value(text: str, start: int) -> int:
    depth = 0
    for token in _IN_VALUE.finditer(text, start):
        if token[0] in "[{(":
            depth += 1
        elif token[0] in "]})" and depth:
            depth -= 1
        elif token[0] in "]},\n" and not depth:
            return start + len(text[start : token.start()].rstrip())
    return len(text)


def _unquoted(string: str) -> str:
    def character(escape: re.Match[str]) -> str:
        return chr(int(escape[1], 16)) if escape[1] else _ESCAPED.get(escape[2], escape[2])

    inner = string[1:].removesuffix(string[0])
    if "\\" not in inner:
        return inner
    halves = _ESCAPE.sub(character, inner)  # JSON spells an emoji in two.
    return halves.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
