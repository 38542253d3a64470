"""Finds the calls that Monty might make and Python not, as it runs a generator to its end."""

import ast
from collections.abc import Iterator
from itertools import pairwise

# These take all that a generator has, so it makes the same calls if it is run ahead of them.
_EXHAUSTING = {"list", "tuple", "set", "frozenset", "dict", "sorted", "sum", "min", "max"}
_EXHAUSTING |= {"join", "extend", "update", "Counter", "deque", "fsum", "prod"}
_LEAVING = ast.Break | ast.Return | ast.Raise
_MAYBE_SKIPPING = ast.BoolOp | ast.IfExp | ast.Lambda


def lazy_calls(tree: ast.AST) -> Iterator[ast.expr]:
    """The outermost calls that Python would make only if a generator were asked for more."""
    return _lazy_calls(tree, _exhausted(tree))


def _lazy_calls(tree: ast.AST, exhausted: set[ast.AST]) -> Iterator[ast.expr]:
    pending = [(tree, False)]
    while pending:
        node, is_lazy = pending.pop()
        match node:
            case ast.Call() | ast.JoinedStr() if is_lazy and _fits_in_lambda(node):
                yield node
            case ast.JoinedStr():  # Positions inside it are unreliable.
                if any(_lazy_calls(ast.Tuple(node.values), exhausted)) and _fits_in_lambda(node):
                    yield node
            case ast.GeneratorExp(element, [outermost, *inner]) if node not in exhausted:
                pending.append((outermost.iter, is_lazy))  # Python evaluates this one at once too.
                pending += [(each, True) for each in (element, *outermost.ifs, *inner)]
            case _:
                pending += [(child, is_lazy) for child in ast.iter_child_nodes(node)]


def _fits_in_lambda(node: ast.AST) -> bool:
    return not any(isinstance(each, ast.Await | ast.NamedExpr) for each in ast.walk(node))


def _exhausted(tree: ast.AST) -> set[ast.AST]:
    """The expressions that are iterated to their end, unless something fails."""
    found, named = set[ast.AST](), dict[ast.AST, ast.AST]()
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            named.update(use for pair in pairwise(body) for use in _named_generator(*pair))
    pending = [each for node in ast.walk(tree) for each in _exhausts(node)]
    while pending:
        found.add(node := pending.pop())
        match node:  # These pass on all of another.
            case ast.GeneratorExp(generators=loops):
                pending += [loop.iter for loop in loops]
            case ast.Call(ast.Name("enumerate"), [source, *_]):
                pending.append(source)
            case ast.Call(ast.Name("map" | "filter"), [_, source]):
                pending.append(source)
            case ast.Name() if node in named:
                pending.append(named.pop(node))
    return found


def _exhausts(node: ast.AST) -> list[ast.AST]:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [source]) if name in _EXHAUSTING:
            return [source]
        case ast.Call(ast.Name("sum"), [source, _]) | ast.Starred(source):
            return [source]
        case ast.Assign([ast.Tuple() | ast.List()], source):
            return [source]
        case ast.ListComp() | ast.SetComp() | ast.DictComp():
            return [loop.iter for loop in node.generators]
        case ast.For() if not any(isinstance(each, _LEAVING) for each in ast.walk(node)):
            return [node.iter]
    return []


def _named_generator(first: ast.stmt, second: ast.stmt) -> Iterator[tuple[ast.AST, ast.AST]]:
    """For `name = (...)`: its one use in the next statement, if that is sure to be reached."""
    match first, second:
        case (
            ast.Assign([ast.Name(name)], ast.GeneratorExp() as generator),
            ast.Expr(user)
            | ast.Assign(_, user)
            | ast.Return(ast.expr() as user)
            | ast.For(_, user),
        ):
            parts = list(ast.walk(user))
            uses = [each for each in parts if isinstance(each, ast.Name) and each.id == name]
            if len(uses) == 1 and not any(isinstance(each, _MAYBE_SKIPPING) for each in parts):
                yield uses[0], generator
