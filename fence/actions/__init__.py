"""What an owner can do, each declared once. See docs/guides/adding-an-action.md.

An action is a function over the owner's client. Its parameters are its input, and its docstring is
its help. A command, a route and a Python method follow from it, at the doors that it names.
"""

import importlib
import inspect
import pkgutil
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, is_dataclass
from typing import Annotated, Concatenate, Generic, Literal, ParamSpec, TypeVar, get_args

from fence.owner.client import Owner
from vats.errors import FenceError
from vats.keys.webkey import Webkey

Door = Literal["command", "page", "python"]
Inputs = ParamSpec("Inputs")
Result = TypeVar("Result")
Function = Callable[Concatenate[Owner, Inputs], Awaitable[Result]]


@dataclass(frozen=True)
class Help:
    """What a command's help says of an input: `Annotated[str, Help("Who it is for.", "LABEL")]`."""

    text: str = ""
    placeholder: str | None = None
    is_argument: bool = False  # Though it has a default.


# Each door reads these in its own way.
AnyKey = Annotated[Webkey, Help("A petname, @file, - for standard input, or the key.", "KEY")]
AnyLoan = Annotated[Webkey | str, Help("A key, or the start of its loan's id.", "KEY|LOAN-ID")]
AnyRun = Annotated[  # The same, for an action that has a use for a run's name.
    Webkey | str, Help("A run, a key, or the start of a loan's id.", "NAME|KEY|LOAN-ID")
]
_INPUT_TYPES = (
    Webkey,
    Webkey | str,
    str,
    int,
    bool,
    str | None,
    int | None,
    Sequence[str],
)


@dataclass(frozen=True)
class Action(Generic[Inputs, Result]):
    """It cannot be called as it is: whoever uses it says at which door."""

    name: str
    doors: Collection[Door]
    page_options: Collection[str]
    _function: Function[Inputs, Result]

    def at(self, door: Door) -> Function[Inputs, Result]:
        if door not in self.doors:
            raise FenceError(f"the action {self.name} has no {door} door")
        return self._function

    @property
    def doc(self) -> str:
        return inspect.getdoc(self._function) or ""

    def inputs(self) -> Iterator[tuple[inspect.Parameter, Help]]:
        """Each with its bare type, for a door that has no code of its own for this action."""
        for each in list(inspect.signature(self._function).parameters.values())[1:]:
            is_annotated = hasattr(each.annotation, "__metadata__")
            type_, help_ = get_args(each.annotation) if is_annotated else (each.annotation, Help())
            if type_ not in _INPUT_TYPES:  # Or a request could spell out a key, unchecked.
                raise TypeError(f"no door can read {each.name} of {self.name}, which is a {type_}")
            yield each.replace(annotation=type_), help_


def action(
    *doors: Door, page_options: Collection[str] = ()
) -> Callable[[Function[Inputs, Result]], Action[Inputs, Result]]:
    """Of the inputs that have a default, the page takes only those in `page_options`."""
    return lambda function: Action(function.__name__, doors, page_options, function)


def actions_at(door: Door) -> dict[str, Action[..., object]]:
    """This imports them all, so a command never calls it."""
    names = [f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__)]
    found = [each for name in names for each in vars(importlib.import_module(name)).values()]
    return {each.name: each for each in found if isinstance(each, Action) and door in each.doors}


def as_json(result: object) -> object:
    """A key is left out. Only a door's own code gives one away."""
    if hasattr(result, "as_json"):
        return as_json(result.as_json())
    if isinstance(result, Webkey):
        return "[key]"
    if isinstance(result, list | tuple):
        return [as_json(each) for each in result]
    fields = vars(result) if is_dataclass(result) else result
    return {k: as_json(v) for k, v in fields.items()} if isinstance(fields, dict) else result
