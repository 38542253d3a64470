"""Makes a chain in a tenant's source go out as one pipeline.

`a.b().c()` becomes `_wait(_link(a).b().c())`, and a linked stub sends its calls without waiting.
Text is inserted, and not unparsed from the tree, so that lines stay as the author numbered them.
"""

import ast
import warnings
from typing import cast

from harness.tenants.lazy_calls import lazy_calls
from vats.sandbox.engine import Raised

MAX_SOURCE_CHARS = 100_000  # The parser runs in the host, outside every limit.


def pipelined(source: str, *, eager: bool = False) -> str:
    """`eager` is for Monty, which runs a generator expression to its end as soon as it is made."""
    tree = _parse(source)
    inserts: list[tuple[int, int, str]] = []
    coroutines = {node.name for node in tree.body if isinstance(node, ast.AsyncFunctionDef)}

    def wrap(node: ast.expr, function: str, opening: str = "") -> None:
        # The outer brackets keep `return"a".b().c()` from becoming `return_link(...`.
        inserts.append((node.lineno, node.col_offset, f"({function}({opening}"))
        inserts.append((node.end_lineno or 0, node.end_col_offset or 0, "))"))

    for statement in tree.body:
        match statement:
            case ast.Expr(ast.Call(ast.Name(name))) if name in coroutines:
                # A bare `main()` would run nothing.
                inserts.append((statement.lineno, statement.col_offset, "await "))

    for call in lazy_calls(tree) if eager else ():
        wrap(call, "_without_things", "lambda: ")

    pending: list[ast.AST] = [tree]
    while pending:
        match node := pending.pop():
            case ast.JoinedStr():
                continue  # Positions in f-strings are unreliable before Python 3.12.
            case ast.Call(func=ast.Attribute(value=ast.Call(func=ast.Attribute()))):
                wrap(link := cast(ast.expr, node), "_wait")
                while isinstance(link, ast.Call) and isinstance(link.func, ast.Attribute):
                    pending += [*link.args, *link.keywords]
                    link = link.func.value
                wrap(link, "_link")
                pending.append(link)
                continue
            case ast.Await(value=awaited):
                wrap(awaited, "_ready")
        pending.extend(ast.iter_child_nodes(node))
    return _insert(source, inserts)


def _parse(source: str) -> ast.Module:
    if len(source) > MAX_SOURCE_CHARS:
        raise Raised(SyntaxError, f"a tenant has at most {MAX_SOURCE_CHARS:,} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except SyntaxError as error:
        raise Raised(SyntaxError, error.msg, error.lineno) from None
    except (ValueError, RecursionError, MemoryError):
        raise Raised(SyntaxError, "the code is not text, or is nested too deeply") from None


def _insert(source: str, inserts: list[tuple[int, int, str]]) -> str:
    lines = source.encode().splitlines(keepends=True)  # Columns count UTF-8 bytes.
    # Right to left keeps earlier columns valid; inner before outer keeps ties nested.
    inserts.sort(key=lambda insert: insert[:2])
    for row, column, text in reversed(inserts):
        lines[row - 1] = lines[row - 1][:column] + text.encode() + lines[row - 1][column:]
    return b"".join(lines).decode()
