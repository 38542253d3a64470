"""From the flags and the profile to what a run is to be lent. Nothing is lent here."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from fence.drafts.store import StoredDraft
from fence.execution import loans
from fence.execution.loans import Grant, checked, kept_thing
from fence.execution.request import Request, require_outside, require_project
from fence.owner.client import Owner
from fence.profiles import Plan, model_thing
from vats.errors import FenceError, Refused, UsageError
from vats.sandbox.programs import JailGrants, notes

_SECRETS_RULE = {"rule": "path", "except_": list(loans.SECRET_FILES)}


async def grants_for(
    owner: Owner, request: Request, plan: Plan, hosts: Sequence[str]
) -> list[Grant]:
    """The owner's own keys come first, so that no thing is made for a run that cannot start."""
    name, things = request.name, request.things.items()
    grants = [await checked(owner, "thing", each, key, name) for each, key in things]
    nets = [grant for grant in grants if grant.is_a("Net")]
    if len(nets) + bool(request.hosts) > 1:
        raise UsageError("a run has one way to other hosts: give --host, or one net thing")
    grants = [replace(grant, role="net") if grant in nets else grant for grant in grants]
    if not request.no_folder:
        grants.append(await _folder(owner, request))
    if not nets:  # Even with no host, so that what is refused is on record.
        petname = loans.NET_PETNAME
        key = await kept_thing(owner, petname, partial(owner.new, "net", petname))
        rule = {"rule": "host", "hosts": sorted(set(hosts))}
        grants.append(await checked(owner, "net", petname, key, name, [rule]))
    if api := plan.api:
        key = await kept_thing(owner, api.petname, partial(model_thing, owner, api))
        rules = [rule.as_json() for rule in api.rules]
        grants.append(await checked(owner, "model", api.petname, key, name, rules))
    return grants


async def _folder(owner: Owner, request: Request) -> Grant:
    name, keyring = request.name, owner.home.keyring
    if key := request.folder:
        return await checked(owner, "folder", [*keyring.names_of(key), "--folder"][0], key, name)
    if name and (draft := StoredDraft(owner.home, name)).exists():
        try:
            key, rules = await loans.before_run(owner, draft.key())
        except Refused:
            raise FenceError(f"the folder of {name} has been removed") from None
        petname = [*keyring.names_of(key), "its folder"][0]
        return await checked(owner, "folder", petname, key, name, rules)
    require_project(request.cwd, request.environment)
    require_outside(request.write, request.cwd)
    petname = loans.folder_petname(request.cwd)
    make = partial(owner.new, "folder", petname, needs=[str(request.cwd)])
    key = await kept_thing(owner, petname, make)
    return await checked(owner, "folder", petname, key, name, [_SECRETS_RULE])


def warnings(owner: Owner, request: Request, grants: Sequence[Grant]) -> Iterator[str]:
    """What the owner might not expect of the keys and paths that were given."""
    for path in request.write:
        yield f"It writes in {path} itself, ungoverned: no rule, record or undo."
    yield from (f"Beware: {line}." for line in notes(JailGrants(write=request.write)))
    for host in {"localhost", "127.0.0.1"}.intersection(request.hosts):
        yield f"--host {host} opens none of your ports in the jail; name one, like {host}:5432."
    if request.brief and not any(_reads_brief(grant, request.name) for grant in grants):
        yield "No rule goes by this run's brief. Lend with task(NAME), and run with `--as NAME`."
    for grant in grants:
        for task in {t for loan in grant.description.loans for t in loan.tasks} - {request.name}:
            yield f"{grant.name} goes by the task {task}, and not by this run's brief or calls."
        if not (grant.rules or any(loan.rules for loan in grant.description.loans)):
            what = "every file that git sees" if grant.role == "folder" else "all that it can do"
            yield f"{grant.name} has no rules, so the program has {what}; `fence lend` adds some."
        if grant.description.base and not owner.governs(grant.key):
            yield f"{grant.name} is another governor's, so it is a tool and not at its own URL."


def _reads_brief(grant: Grant, run: str | None) -> bool:
    under = (loan for loan in grant.description.loans if run in loan.tasks)
    return any(json.loads(rule.json).get("brief") for loan in under for rule in loan.rules)


def keeps_secrets_out(grant: Grant) -> bool:
    return _SECRETS_RULE in grant.rules
