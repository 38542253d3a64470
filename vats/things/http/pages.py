"""An HTML page as Markdown.

A page can be written to take a converter minutes and gigabytes, so each is converted by a process
of its own, which runs this file and can be ended.
"""

import resource
import sys
from contextlib import suppress

_MOST_MEMORY = 1 << 30
_MOST_SECONDS = 10  # Of the processor's.


def command(most_chars: int) -> list[str]:
    """Its input is the page's URL on a line, and then the page."""
    return [sys.executable, "-P", __file__, str(most_chars)]


def _convert(most_chars: int) -> None:
    from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for kind, most in ((resource.RLIMIT_AS, _MOST_MEMORY), (resource.RLIMIT_CPU, _MOST_SECONDS)):
        with suppress(ValueError, OSError):  # It is lower already, or this system has none.
            resource.setrlimit(kind, (most, most))
    url, _, page = sys.stdin.buffer.read().decode().partition("\n")
    options = ConversionOptions(
        base_url=url,
        compact_tables=True,
        inline_data_media="alt_text_only",
        preprocessing=PreprocessingOptions(remove_forms=False),  # Some sites are one big form.
    )
    sys.stdout.buffer.write((convert(page, options).content or "")[:most_chars].encode())


if __name__ == "__main__":
    _convert(int(sys.argv[1]))
