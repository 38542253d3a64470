"""Changing a thing's options in place. Its keys, its loans and what they have spent stay.

What an option means is in its kind's declaration: see vats/things/options.py.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from fence.owner import lending
from fence.owner.client import Owner, ThingView
from fence.owner.replacing import is_owners, spell_loans
from vats.changes import changes_between
from vats.errors import UsageError
from vats.interfaces import Values, suggest
from vats.keys.webkey import Webkey
from vats.owner.options import difference
from vats.rules.rule import Rule, listing
from vats.things.options import Change, DeclaredOption, Options, Shell
from vats.things.registry import declaration
from vats.typed_credentials import secrets_kept
from vats.views import LoanView

_FIXED = (
    "where it is cannot be changed, since its loans' rules were written for that place;"
    " make another thing"
)


@dataclass(frozen=True)
class PlannedChange:
    key: Webkey
    name: str
    thing: ThingView
    new: Options
    needs: list[str]
    loans: list[LoanView]
    change: Change

    @property
    def difference(self) -> Values:
        private = [name for name, each in self.new.declared().items() if each.param.is_private]
        return difference(self.thing.options.present(), self.new.present(), private)


async def options_of(owner: Owner, name: str) -> tuple[Webkey, ThingView]:
    key = owner.home.keyring.get(name)
    if not (owner.governs(key) and is_owners(key)):
        raise UsageError(f"{name} is not an owner's key; `fence lend --replace` changes a loan")
    thing = await owner.details(key)
    if not thing.options.present():
        raise UsageError(f"{name} has no options")
    return key, thing


async def plan(
    owner: Owner,
    name: str,
    given: Values,
    without: Sequence[str],
    cwd: Path,
    environment: Mapping[str, str],
    held_key: Webkey | None = None,
) -> PlannedChange:
    """`given` adds to a list or a table, and replaces anything else. `without` has an option's
    name, or NAME=ITEM for one item of it. `held_key` is the other thing that `given` names."""
    key, thing = await options_of(owner, name)
    old, shell, needs = thing.options, Shell(cwd, environment), []
    values = old.present()
    for each in without:
        option, _, item = (part.strip() for part in each.partition("="))
        option = option.lstrip("-").replace("-", "_")
        values[option] = _less(option, declared(option, thing), values[option], item, shell)
    for option, value in given.items():
        param = (found := declared(option, thing)).param
        if value is not None:
            values[option] = _more(
                found, values[option], _exact(option, found, value, shell), shell
            )
        if param.holds and held_key:
            needs.append((await owner.held_key(held_key, param.flag, *param.holds)).reveal())
    loans = await owner.loans_of(key)
    changed = frozenset(difference(old.present(), values, ()))
    ids = [loan.id for loan in loans]
    change = Change(shell, given, changed, thing.place, _rules_by_name(loans), ids)
    new, own_needs = replace(old, **values).settled(old, change)
    return PlannedChange(key, name, thing, new, needs + own_needs, loans, change)


def warnings(planned: PlannedChange, closed: tuple[Path, ...]) -> list[str]:
    """What the owner should know before saying yes."""
    told, for_loans = planned.new.warnings(planned.change, closed)
    if planned.loans:
        told.append(f"This holds for its loans too: {spell_loans(planned.loans)}.")
        if any(planned.new.declared()[each].param.redirects for each in planned.difference):
            told.append("We cannot check that their rules' values mean to it what they did.")
        told += for_loans
    return told


async def carry_out(owner: Owner, planned: PlannedChange) -> list[str]:
    """Gives what is left for the owner to know or do."""
    old, values, told = planned.thing.options, planned.new.present(), []
    with ExitStack() as undone_on_failure:
        for option, each in old.declared().items():
            if each.param.has_credentials:
                before = old.present()[option]
                typed = {k: text for k, text in values[option].items() if before.get(k) != text}
                kept, added = undone_on_failure.enter_context(
                    secrets_kept(planned.name, typed, owner.home.secrets, option == "header")
                )
                values[option] = values[option] | kept
                told += [f"Kept as secrets: {', '.join(added)}."] if added else []
        await owner.change(planned.key, old, replace(old, **values), planned.needs)
    if not declaration(planned.thing.kind).schema:
        pinned = (await owner.describe(planned.key)).interface
        if methods := changes_between(pinned, await owner.offer(planned.key)):
            told.append(
                f"These now differ, and are out of reach until `fence accept {planned.name}`:"
                f" {listing(methods)}."
            )
    return told


def flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def declared(option: str, thing: ThingView) -> DeclaredOption:
    if option in (has := thing.options.declared()):
        return has[option]
    # It was made with an argument, such as a folder, that is not among its options.
    takes_place = any(not param.flags for _, param in declaration(thing.kind).parameters())
    if option in ("command", "url") and takes_place and all(o.param.flags for o in has.values()):
        raise UsageError(_FIXED)
    raise UsageError(f"it has no option {flag(option)}; {suggest(flag(option), map(flag, has))}")


def _exact(name: str, option: DeclaredOption, given: object, shell: Shell) -> object:
    """Checked, and spelt, as `fence new` would."""
    param = option.param
    try:
        value: object = TypeAdapter(option.type).validate_python(given)
    except ValidationError as error:
        raise UsageError(f"bad {name}: {error.errors()[0]['msg']}") from None
    match value:
        case dict() if param.read:
            return param.read(f"{key}{param.joint}{text}" for key, text in value.items())
        case list() if param.exact:
            return [param.exact(each, shell) for each in value]
        case str() if param.exact:
            return param.exact(value, shell)
        case int() if param.least is not None and value < param.least:
            raise UsageError(f"{flag(name)} is at least {param.least}")
    return value


def _more(option: DeclaredOption, old: object, given: object, shell: Shell) -> object:
    if isinstance(old, dict) and isinstance(given, dict):
        meaning = option.param.meaning
        replaced = {meaning(key, shell) for key in given} if meaning else set()
        return {
            k: v for k, v in old.items() if not meaning or meaning(k, shell) not in replaced
        } | given
    if isinstance(old, list) and isinstance(given, list) and option.param.flags:
        return list(dict.fromkeys([*old, *given]))
    return given


def _less(name: str, option: DeclaredOption, value: object, item: str, shell: Shell) -> object:
    if option.cleared is None:
        raise UsageError(f"it cannot do without its {name}; give another")
    if not item:
        return option.cleared
    if not isinstance(value, dict | list):
        raise UsageError(f"{flag(name)} has no items; write --without {name}")
    meaning = option.param.meaning or (lambda text, _: text)
    left = [each for each in value if meaning(each, shell) != meaning(item, shell)]
    if len(left) == len(value):
        raise UsageError(f"it has no {flag(name)} {item}; {suggest(item, value)}")
    return {each: value[each] for each in left} if isinstance(value, dict) else left


def _rules_by_name(loans: Sequence[LoanView]) -> dict[str, list[Rule]]:
    """With those of the loans that each was lent from."""
    chains: dict[str, list[Rule]] = {}
    for loan in loans:
        chains[loan.id] = [*chains.get(loan.parent, ()), *lending.rules_of(loan)]
    return {spell_loans([loan]): chains[loan.id] for loan in loans}
