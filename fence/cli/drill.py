"""`fence drill`."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

import typer

from fence import terminal
from fence.cli.inputs import JsonOption
from fence.cli.updown import BaseUrlOption, ModelOption, ParamOption, with_model
from fence.drill.attempts import Attempt
from fence.drill.report import Report
from fence.drill.run import run_drill
from fence.home.settings import Settings, choose_model
from fence.supervisor.signals import run_until_stopped
from fence.terminal.progress import progress_bar
from vats.errors import UsageError
from vats.sandbox.programs import seatbelt_gate


def drill(
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    as_json: JsonOption = False,
    param: ParamOption = None,
) -> None:
    """Test the guards on this machine: a borrower is given one key, and tries to exceed it.

    It uses a temporary home, with files and loopback servers of its own, and removes them. It exits
    1 if an attempt gets out or cannot be made, or if the ledger does not account for one. With
    --model, that model tries too. On macOS a pass turns the jail on, and a failure turns it off.
    """
    settings, reports = with_model(Settings(), model, base_url, param), list[Report]()
    is_named = settings.model or settings.base_url  # The environment alone starts no model.
    if param and not is_named:
        raise UsageError("--param goes with --model")
    choice = choose_model(settings, os.environ, terminal.note) if is_named else None

    async def run() -> None:
        last_family = ""

        def show(done: int, total: int, attempt: Attempt) -> None:
            nonlocal last_family
            advance(done, total, attempt.name)
            if not sys.stderr.isatty() and last_family != (last_family := attempt.family):
                # Not terminal.note, which would exit at a closed pipe and leave the home behind.
                with suppress(OSError):
                    print(f"{done}/{total} {attempt.family}", file=sys.stderr, flush=True)

        trial = _trying_seatbelt(reports) if seatbelt_gate.is_used() else nullcontext()
        with progress_bar("starting a temporary home") as advance, trial:
            reports.append(await run_drill(os.environ, show, choice))

    if not run_until_stopped(run):
        raise typer.Exit(130)
    terminal.results([json.dumps(reports[0].as_json())] if as_json else reports[0].lines())
    if seatbelt_gate.is_used():
        state = (
            "on" if seatbelt_gate.is_on() else "off, until a drill makes and passes every attempt"
        )
        terminal.note(f"Seatbelt, the jail on macOS, is {state}.")
    raise typer.Exit(0 if reports[0].passed else 1)


@contextmanager
def _trying_seatbelt(reports: list[Report]) -> Iterator[None]:
    """The block adds its report. One that is interrupted changes nothing."""
    try:
        with seatbelt_gate.on_trial():
            yield
    except Exception:
        seatbelt_gate.turn(on=False)
        raise
    attempts = reports[0].catalog.attempts if reports[0].catalog else []
    seatbelt_gate.turn(on=reports[0].passed and {each.result for each in attempts} == {"held"})
