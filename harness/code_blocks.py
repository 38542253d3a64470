"""Finds the program in what a model said."""

import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass

_OPENING = re.compile(r"(`{3,}|~{3,})[ \t]*([\w+-]*)[^`]{0,200}$")
_PYTHON = {"python", "python3", "py"}


@dataclass(frozen=True)
class Found:
    code: str  # All the blocks as one program, since variables do not outlive a tenant.
    unclosed: bool


def after_thinking(text: str) -> str:
    """A draft in a model's reasoning is not its answer. Some templates write the opening tag."""
    _, closed, answer = text.partition("</think>")
    if closed:
        return answer
    return "" if text.lstrip().startswith("<think>") else text


def find_code(text: str, things: Iterable[str]) -> Found:
    """A block counts if it is marked as Python, or is unmarked and calls one of the things."""
    uses = [re.compile(rf"^\s*(\w+ = |print\()?{name}\.\w+\(", re.MULTILINE) for name in things]
    blocks: list[str] = []
    unclosed = False
    lines = iter(re.split(r"\r?\n", after_thinking(text)))
    for line in lines:
        if (opening := _OPENING.search(line[-400:])) is None:
            continue
        body, closed = [], False
        for inner in lines:
            if closed := inner.rstrip().endswith(opening[1]):
                body.append(inner.rstrip().rstrip(opening[1][0]))
                break
            body.append(inner)
        code, language = textwrap.dedent("\n".join(body)).strip("\n"), opening[2].lower()
        if language in _PYTHON or (not language and any(use.search(code) for use in uses)):
            blocks.append(code)
            unclosed = not closed
    return Found("\n".join(blocks).strip("\n"), unclosed)
