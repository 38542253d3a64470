"""`fence demo`."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from fence import terminal
from fence.cli.updown import BaseUrlOption, ModelOption
from fence.demo.story import DEFAULT_MODEL, Story
from fence.home import Home
from fence.settings import ModelChoice, Settings, choose_model
from fence.signals import run_until_stopped
from vats.errors import FenceError, UsageError


def demo(
    model: ModelOption = None,
    base_url: BaseUrlOption = None,
    no_model: Annotated[bool, typer.Option("--no-model", help="Skip the model's step.")] = False,
) -> None:
    """Lend a fenced mower to a model and to a tipsy tenant, watch the fence hold, and revoke it.

    It runs in a throwaway home. With no endpoint set it uses a small embedded model, which it
    downloads the first time (720 MB).
    """
    if no_model and (model or base_url):
        raise UsageError("--no-model does not go with --model or --base-url")
    skip = no_model or model == "none"
    choice = None if skip else _model(Settings().updated(model, base_url, None))
    with tempfile.TemporaryDirectory(prefix="fence-demo-") as folder:
        home = Home(Path(folder))
        try:
            finished = run_until_stopped(lambda: Story(home, choice).play(os.environ))
        finally:
            shutil.rmtree(home.sockets)  # A deep home has them outside itself.
    if not finished:
        raise typer.Exit(130)


def _model(settings: Settings) -> ModelChoice | None:
    if (named := choose_model(settings, os.environ, terminal.note)) is not None:
        return named
    try:
        return choose_model(Settings(DEFAULT_MODEL), os.environ, terminal.note)
    except FenceError as error:
        terminal.note(f"Going on without a model: {error}", "yellow")
        return None
