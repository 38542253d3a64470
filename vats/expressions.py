"""Rules and chains are typed as Python expressions. They are parsed, and never evaluated."""

import ast
import json
import warnings
from typing import Any

from vats.errors import UsageError

MAX_CHARS = 100_000
_TOO_LARGE = 10**4000  # Python reads any length in hexadecimal, and then refuses to print it.
_WORDS = {"true": True, "false": False, "null": None}
_PLAIN_QUOTES = str.maketrans("\u201c\u201d\u2018\u2019\xa0", "\"\"'' ")


def parse_expression(text: str) -> ast.expr | None:
    """None if it is not an expression."""
    if len(text) > MAX_CHARS:
        raise UsageError(f"that is too long: the limit is {MAX_CHARS:,} characters")
    text = text.strip("\ufeff \t\r\n")
    # Word processors and chat programs curl the quotes of what is pasted through them.
    for spelling in (text, text.translate(_PLAIN_QUOTES)):
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(f"({spelling}\n)", mode="eval").body
        except (SyntaxError, ValueError):
            continue
        except (RecursionError, MemoryError):
            raise UsageError("that is nested too deeply, or has too many links") from None
    return None


def parse_program(source: str, what: str) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source).body
    except SyntaxError as error:
        raise UsageError(f"{what}'s line {error.lineno or 1}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError):
        raise UsageError(f"{what} is not text, or is nested too deeply") from None


def arguments(call: ast.Call) -> tuple[list[Any], dict[str, Any]]:
    named: dict[str, Any] = {}
    for keyword in call.keywords:
        if keyword.arg is None or keyword.arg in named:
            raise UsageError("name each argument once, and without **")
        named[keyword.arg] = _literal(keyword.value)
    return [_literal(argument) for argument in call.args], named


def _literal(node: ast.expr) -> object:
    """A bare word, dotted or not, is a string."""
    match node:
        case ast.Constant(int() as n) | ast.UnaryOp(_, ast.Constant(int() as n)) if n >= _TOO_LARGE:
            raise UsageError("a number has at most 4,000 digits")
        case ast.Constant(value=str() | bytes() | int() | float() | None as value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(value=int() | float() as value)):
            return -value
        case ast.Name(id=word):
            return _WORDS.get(word, word)
        case ast.List(items) | ast.Tuple(items):
            return [_literal(item) for item in items]
        case ast.Dict(keys, items) if all(keys):
            pairs = zip(keys, items, strict=True)
            return {str(_literal(key)): _literal(item) for key, item in pairs if key}
    text = spelled(node)
    if all(part.isidentifier() for part in text.split(".")):
        return text
    raise UsageError(
        f'an argument is not a plain value; for text, write "{text.replace(" ", ""):.80}"'
    )


def spelled(node: ast.expr) -> str:
    try:
        return ast.unparse(node)
    except (RecursionError, ValueError):
        raise UsageError("that is nested too deeply, or is not a plain value") from None


def exactly(value: object) -> str:
    """A plain value as it could be typed, with whatever the eye would miss escaped."""
    return printable(json.dumps(value, ensure_ascii=False))


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
