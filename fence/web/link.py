"""The one-time link by which a browser gets the page's credential."""

from collections.abc import Mapping

from fence import terminal
from fence.home import Home
from fence.home.status import running_in
from fence.terminal.browser import open_in_browser
from fence.web.credentials import TICKET_MINUTES, PageCredentials
from vats.errors import FenceError

_LAUNCH_SECONDS = 3


def offer_link(home: Home, environment: Mapping[str, str], *, play: bool = False) -> None:
    """Print it, and open it if `environment` has a screen. An empty one has none."""
    if (running := running_in(home)) is None or running.page is None:
        raise FenceError("the page is not being served; `fence up` serves it")
    # In the fragment, so that it is in no request line and no Referer.
    link = f"{running.page}/#ticket={PageCredentials(home).new_ticket()}{'&play' * play}"
    terminal.note(f"This link works once, within {TICKET_MINUTES} minutes:", "dim")
    terminal.result(link)
    open_in_browser(link, environment, _LAUNCH_SECONDS)
