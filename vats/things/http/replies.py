"""What a caller gets of an answer: a bounded part, with no secret in it."""

import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urljoin

import trio

from vats.credentials import Credentials
from vats.interfaces import Values
from vats.things.http import pages
from vats.things.http.download import Download
from vats.things.http.json_answers import FieldTree, JsonFitter, parse
from vats.things.http.passing import OF_ANSWERS
from vats.urls import Url

MAX_LIMIT = 1_000_000
_MOST_LINKS = 20
_MEMBER = re.compile(r'"\s*:')  # Without one, there is no field to hide.
_OBJECT_START = re.compile(r'[\[\s]*\{\s*"')  # Markdown and logs may start with a bracket too.
_RAISE_IT = f"raise limit, up to {MAX_LIMIT:,}"


@dataclass(frozen=True)
class BodyOptions:
    """How the caller wants the body."""

    fields: FieldTree
    limit: int
    readable: bool


class Replies:
    """Turns a `Download` into the schema's results."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials, self._scrub = credentials, credentials.scrub
        self._workers = trio.CapacityLimiter(2)  # Each may take many times its body's memory.

    def bytes_needed(self, options: BodyOptions) -> int:
        return options.limit + 2 * self._credentials.longest

    async def reply(
        self, url: Url, download: Download, options: BodyOptions, deadline: float
    ) -> Values:
        head = self._head(url, download)
        body = _left_out("there was no time left to read the body")
        with trio.CancelScope(deadline=deadline):
            async with self._workers:
                body = await trio.to_thread.run_sync(self._body, download, options)
                if "page" in body:
                    page, body = body["page"], _UNREADABLE
                    body = await self._readable(url, page, download, options)
        notes = [body.get("note", "")]
        if 300 <= download.status < 400 and "location" in head["links"]:
            notes.insert(0, "the redirect was not followed: links has its location")
        return head | body | {"note": "; ".join(filter(None, notes))}

    def _head(self, url: Url, download: Download) -> Values:
        headers = {k: v for k, v in download.headers.items() if OF_ANSWERS.fullmatch(k)}
        targets = dict(list(download.links.items())[:_MOST_LINKS])
        targets |= {k: v for k, v in headers.items() if k == "location"}
        links = {}
        for relation, target in self._scrub(targets).items():
            with suppress(ValueError):
                links[relation] = urljoin(str(url), target)
        ok = 200 <= download.status < 300
        return {
            "status": download.status,
            "ok": ok,
            "headers": self._scrub(headers),
            "links": links,
        }

    def _body(self, download: Download, options: BodyOptions) -> Values:
        text, unfinished = download.text(), download.unfinished
        if not text.strip() and not unfinished:
            return {}
        if download.is_binary(text):
            return _left_out("the body is binary, and is left out")
        if download.may_be_json(text):
            with suppress(ValueError):
                if not unfinished:
                    return self._json(parse(text), options, is_error=download.status >= 300)
            if _MEMBER.search(text) if download.says_json else _OBJECT_START.match(text):
                return _left_out(f"the JSON is left out: {unfinished or 'it is malformed'}")
        if download.is_page and options.readable:
            return {"page": self._clean(text, is_whole=not unfinished)}
        return self._text(text, options, unfinished)

    def _json(self, value: object, options: BodyOptions, *, is_error: bool) -> Values:
        fitter = JsonFitter(options.limit, self._scrub)
        kept = fitter.fit(value, {} if is_error else options.fields)  # An error has other fields.
        note = f"only the start of the JSON fits; name the fields to keep, or {_RAISE_IT}"
        return {"json": kept} | (_left_out(note) if fitter.cut else {})

    def _text(self, text: str, options: BodyOptions, unfinished: str) -> Values:
        data = self._clean(text, is_whole=not unfinished).encode()
        kept = {"text": data[: options.limit].decode(errors="ignore")}
        if len(data) > options.limit:
            return kept | _left_out(f"only the start of the text fits; {_RAISE_IT}")
        return kept | (_left_out(f"the body is cut short: {unfinished}") if unfinished else {})

    def _clean(self, text: str, *, is_whole: bool) -> str:
        """Text that was cut may end in the start of a secret, which no search would find."""
        text = str(self._scrub(text))
        return text if is_whole else text[: max(0, len(text) - self._credentials.longest)]

    async def _readable(
        self, url: Url, page: str, download: Download, options: BodyOptions
    ) -> Values:
        most = self.bytes_needed(options) + 1
        done = await trio.run_process(
            pages.command(most),
            stdin=f"{url}\n{page}".encode(),
            capture_stdout=True,
            stderr=subprocess.DEVNULL,
            check=False,
        )
        if done.returncode:
            return _UNREADABLE
        text = done.stdout.decode()
        unfinished = "it is longer than limit" if len(text) == most else download.unfinished
        return self._text(text, options, unfinished)


def _left_out(why: str) -> Values:
    return {"cut": True, "note": why}


_UNREADABLE = _left_out("the page is too involved to be made readable; ask with readable=false")
