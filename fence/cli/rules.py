"""`fence rules`."""

import json
import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated

import typer

from fence import terminal
from fence.cli.inputs import JsonOption
from vats.errors import UsageError
from vats.interfaces import suggest
from vats.rules import reference
from vats.rules.catalog import CATALOG
from vats.rules.reference import Article


def rules(
    name: Annotated[str | None, typer.Argument(metavar="[RULE]", help="Only this one.")] = None,
    as_json: JsonOption = False,
    as_markdown: Annotated[bool, typer.Option("--markdown", help="As the docs have it.")] = False,
) -> None:
    """Print the reference to the rules that a loan can have."""
    if name is not None and name not in CATALOG:
        raise UsageError(f"there is no rule {name!r:.60}; {suggest(name, CATALOG)}")
    articles = [Article.about(each) for each in ([name] if name else CATALOG)]
    if as_json:
        terminal.result(json.dumps([asdict(each) for each in articles]))
    elif as_markdown:
        terminal.results(reference.markdown())
    else:
        for article in articles:
            terminal.result(article.name, "bold")
            terminal.results(_lines(article))
        terminal.result(reference.ON)
        terminal.result(reference.OR_ASK)


def _lines(article: Article) -> Iterator[str]:
    yield from textwrap.wrap(
        f"{article.summary} {article.notes}", 100, initial_indent="  ", subsequent_indent="  "
    )
    yield from (f"    {name}: {what}" for name, what in article.arguments.items())
    yield from (f"  > {example.text}" for example in article.examples)
    yield ""
