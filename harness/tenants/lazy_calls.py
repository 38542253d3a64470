"""Finds the calls that Monty might make and Python not, as it runs a generator to its end."""

import ast
from collections.abc import Iterator
from itertools import pairwise

# These take all that a generator has, so it makes the same calls if it is run ahead of them.
_EXHAUSTING = {"list", "tuple", "set", "frozenset", "dict", "sorted", "sum", "min", "max"}
_EXHAUSTING |= {"join", "extend", "update", "Counter", "deque", "fsum", "prod"}
_MAYBE_SKIPPING = ast.BoolOp | ast.IfExp | ast.Lambda


def lazy_calls(tree: ast.AST) -> Iterator[ast.expr]:
    """The outermost calls that Python would make only if a generator were asked for more."""
    return _lazy_calls(tree, _exhausted(tree), _containing(tree, (ast.Await, ast.NamedExpr)))


def _lazy_calls(tree: ast.AST, exhausted: set[ast.AST], unfit: set[ast.AST]) -> Iterator[ast.expr]:
    """What is `unfit` cannot be put in a lambda."""
    pending = [(tree, False)]
    while pending:
        node, is_lazy = pending.pop()
        match node:
            case ast.Call() | ast.JoinedStr() if is_lazy and node not in unfit:
                yield node
            case ast.JoinedStr():  # Positions inside it are unreliable.
                if node not in unfit and any(_lazy_calls(ast.Tuple(node.values), exhausted, unfit)):
                    yield node
            case ast.GeneratorExp(element, [outermost, *inner]) if node not in exhausted:
                pending.append((outermost.iter, is_lazy))  # Python evaluates this one at once too.
                pending += [(each, True) for each in (element, *outermost.ifs, *inner)]
            case _:
                pending += [(child, is_lazy) for child in ast.iter_child_nodes(node)]


def _containing(tree: ast.AST, kinds: tuple[type, ...]) -> set[ast.AST]:
    """In one pass, children first, since this runs outside the tenant's limits."""
    found = set[ast.AST]()
    for node in reversed(list(ast.walk(tree))):
        if isinstance(node, kinds) or not found.isdisjoint(ast.iter_child_nodes(node)):
            found.add(node)
    return found


def _exhausted(tree: ast.AST) -> set[ast.AST]:
    """The expressions that are iterated to their end, unless something fails."""
    found, named = set[ast.AST](), dict[ast.AST, ast.AST]()
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            named.update(use for pair in pairwise(body) for use in _named_generator(*pair))
    leaving = _containing(tree, (ast.Break, ast.Return, ast.Raise))
    pending = [each for node in ast.walk(tree) for each in _exhausts(node, node in leaving)]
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


def _exhausts(node: ast.AST, may_leave: bool) -> list[ast.AST]:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [source]) if name in _EXHAUSTING:
            return [source]
        case ast.Call(ast.Name("sum"), [source, _]) | ast.Starred(source):
            return [source]
        case ast.Assign([ast.Tuple() | ast.List()], source):
            return [source]
        case ast.ListComp() | ast.SetComp() | ast.DictComp():
            return [loop.iter for loop in node.generators]
        case ast.For() if not may_leave:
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
