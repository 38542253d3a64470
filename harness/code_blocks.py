"""Finds the program in what a model said."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

_LINE = re.compile(r".*\n?")
_OPENING = re.compile(r"(`{3,}|~{3,})[ \t]*([\w+-]*)[^`]{0,200}$")
_PYTHON = {"python", "python3", "py"}
_END_OF_THINKING = "</think>"
# Python's comments and strings, in which a fence or a tag is only text; and then those two. A
# string that is never closed takes the rest of its line or of the reply, and so does not compile.
_TOKEN = re.compile(
    r"""
      \#[^\n]*
    | (?P<long>\"\"\"|''') (?>\\.|(?!(?P=long)).)*+ (?P=long)?
    | (?P<short>["']) (?>\\.|(?!(?P=short))[^\n])*+ (?P=short)?
    | (?P<fence>`{3,}+|~{3,}+) (?P<ends_line>[ \t]*+(?:\n|\Z))?
    | </think>
    """,
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class FoundProgram:
    code: str  # All the blocks as one program, since variables do not outlive a tenant.
    unclosed: bool


@dataclass(frozen=True)
class _Block:
    start: int
    end: int
    closed: bool


def as_block(code: str) -> str:
    """With a fence that nothing in the code can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", code))])
    return f"{fence}python\n{code}\n{fence}"


def after_thinking(text: str, things: Iterable[str] = ()) -> str:
    """A draft in a model's reasoning is not its answer. Some templates write the opening tag."""
    if text.lstrip().startswith("<think>"):
        return text.partition(_END_OF_THINKING)[2]
    at = text.find(_END_OF_THINKING)
    for block in _blocks(text, things):
        if block.closed and block.start <= at < block.end:  # It is in a string or a comment.
            at = text.find(_END_OF_THINKING, block.end)
    return text if at < 0 else text[at + len(_END_OF_THINKING) :]


def find_code(text: str, things: Iterable[str]) -> FoundProgram:
    """A block counts if it is marked as Python, or is unmarked and calls one of the things."""
    names = list(things)
    text = after_thinking(text.replace("\r\n", "\n"), names)
    blocks = list(_blocks(text, names))
    code = "\n".join(_dedented(text[each.start : each.end]) for each in blocks)
    return FoundProgram(code.strip("\n"), any(not each.closed for each in blocks))


def _blocks(text: str, things: Iterable[str]) -> Iterator[_Block]:
    uses = [re.compile(rf"^[ \t]*(\w+ = |print\()?{name}\.\w+\(", re.MULTILINE) for name in things]

    def calls_a_thing(block: _Block) -> bool:
        return any(use.search(text, block.start, block.end) for use in uses)

    at = 0
    while at < len(text):
        line = next(_LINE.finditer(text, at))
        at = line.end()
        if (opening := _OPENING.search(line[0].rstrip("\r\n")[-400:])) is None:
            continue
        fence, language, start = opening[1], opening[2].lower(), at
        if language in _PYTHON:
            block, at = _as_python(text, start, fence)
            yield block
            continue
        block, at = _as_text(text, start, fence)
        body = text[start : block.end]
        if not language and (calls_a_thing(block) or '"""' in body or "'''" in body):
            block, at = _as_python(text, start, fence)
            if calls_a_thing(block):
                yield block


def _as_python(text: str, start: int, fence: str) -> tuple[_Block, int]:
    """The block whose first line is at `start`, and where the text goes on after it."""
    for token in _TOKEN.finditer(text, start):
        if token[0] == _END_OF_THINKING:
            return _Block(start, token.start(), closed=False), token.end()
        if token["ends_line"] is not None and token["fence"].startswith(fence):
            return _Block(start, token.start(), closed=True), token.end()
    return _Block(start, len(text), closed=False), len(text)


def _as_text(text: str, start: int, fence: str) -> tuple[_Block, int]:
    for line in _LINE.finditer(text, start):
        if line[0].rstrip().endswith(fence):
            return _Block(start, line.end(), closed=True), line.end()
    return _Block(start, len(text), closed=False), len(text)


def _dedented(code: str) -> str:
    """`textwrap.dedent` would also empty a line of spaces that is inside a string."""
    lines = code.rstrip().split("\n")
    indents = [line[: len(line) - len(line.lstrip(" \t"))] for line in lines if line.strip()]
    margin = min(indents, key=len, default="")
    return "\n".join(line.removeprefix(margin) for line in lines).strip("\n")
