"""Opening the owner's browser."""

import sys
import threading
import webbrowser
from collections.abc import Mapping


def open_in_browser(url: str, environment: Mapping[str, str], patience: float = 0) -> None:
    """If `environment` has a screen. An empty one has none."""
    # Without a screen, Python would start a text browser, and that would use a link up.
    screen = any(map(environment.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    if screen or (environment and sys.platform == "darwin"):
        # It may wait for the browser to close.
        launch = threading.Thread(target=webbrowser.open, args=[url], daemon=True)
        launch.start()
        launch.join(patience)
