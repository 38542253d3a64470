"""`fence lend`."""

from typing import Annotated

import typer

from fence import lending, terminal
from fence.cli.inputs import KeyArgument, read_key, read_text, the_home
from fence.clock import local_now
from fence.owner import open_owner
from vats.errors import UsageError
from vats.keys.macaroon import Macaroon
from vats.keys.webkey import Webkey
from vats.rpc import loop
from vats.rules.catalog import rule_from_text


def lend(
    key: KeyArgument,
    rule: Annotated[
        list[str] | None, typer.Option("--rule", "-r", metavar="R", help="A rule. Give any number.")
    ] = None,
    files: Annotated[
        list[str] | None,
        typer.Option("--rules", metavar="FILE", help="A file of one rule a line, with # comments."),
    ] = None,
    periods: Annotated[
        list[str] | None,
        typer.Option("--for", metavar="TIME", help="2d, 90 min, or weekend (until Monday, 00:00)."),
    ] = None,
    scripts: Annotated[
        list[str] | None,
        typer.Option("--script", metavar="FILE", help="A rule of your own: check(call, state)."),
    ] = None,
    to: Annotated[str, typer.Option(metavar="LABEL", help="Who it is for, in the ledger.")] = "",
    petname: Annotated[
        str | None, typer.Option("--as", metavar="PETNAME", help="Also keep it in the keyring.")
    ] = None,
    offline: Annotated[
        bool, typer.Option("--offline", help="Ask no governor. It is checked when first used.")
    ] = False,
) -> None:
    """Print a key that does what KEY does, under more rules. Nobody can take them off again.

    \b
    Rules:
      within(10)                  the mower stays within 10 cells of its start
      allow(push, turn)           only these methods; globs such as "get*" work
      deny(regrow)                not these methods
      max_calls(20)               at most 20 calls; also per="1h"
      until("2027-01-03 18:00")   not after this local time
    Any rule takes on=[METHOD, ...], which limits it to those methods.

    A script returns nothing to allow a call, or text to refuse it. It has call.method, call.args
    and a dict, state, which is kept when the call succeeds. Its docstring tells the model.

    \b
    Example:
      fence lend mower --rule 'within(10)' --for weekend --to neighbor --as loan
    """
    home, now = the_home(), local_now()
    rules = [rule_from_text(text, now) for text in rule or []]
    for file in files or []:
        rules += lending.policy(read_text(file), file, now)
    rules += [lending.until(period, now) for period in periods or []]
    sources = [read_text(file) for file in scripts or []]
    if sources and offline:
        raise UsageError("--script does not go with --offline: the governor has to keep the source")
    if petname is not None:
        home.keyring.require_free(petname)
    parent_key = read_key(home, key)

    async def lend_online() -> Webkey:
        async with open_owner(home) as owner:
            rules.extend([await lending.scripted(owner, parent_key, each) for each in sources])
            return await lending.lend(owner.dialer, parent_key, rules, to)

    lent_key = lending.lend_offline(parent_key, rules, to) if offline else loop.run(lend_online)
    if petname is not None:
        home.keyring.put(petname, lent_key)
    terms = ", ".join(each.text() for each in rules) or "no further rules"
    terminal.note(f"Loan {Macaroon.parse(lent_key.token).loan_id[:12]}: {terms}", "dim")
    for lapsed in filter(None, (each.lapsed(now) for each in rules)):
        terminal.note(f"It allows nothing, since {lapsed}.", "yellow")
    terminal.result(lent_key.reveal())
