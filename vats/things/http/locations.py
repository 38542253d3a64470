"""Where an API is, when its credential goes in the URL: in the base's path, or in the query.

Rules, the ledger and borrowers see URLs without it. It is put in as the request is sent.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from urllib.parse import quote, unquote_plus

from vats import urls
from vats.credentials import MENTION, Credentials, mention, mentioned
from vats.errors import Failed, UsageError
from vats.rules.members import may_be_read_as
from vats.urls import Url

PLACEHOLDER = "SECRET"  # Stands for it in the base URL that borrowers are told.
_MARK = "0secret0mark0"  # Passes through the spelling of a URL unchanged.


@dataclass(frozen=True)
class Location:
    template: str  # The base URL, with any `{secret:NAME}`. Empty for the public web.
    query: Mapping[str, str]  # Added to every request.

    @cached_property
    def base(self) -> str:
        return MENTION.sub(PLACEHOLDER, self.template)

    def without_own(self, url: Url) -> Url:
        """Less whatever the caller put where the owner's credential goes."""
        pairs = url.query.split("&")
        kept = (each for each in pairs if not self._is_owners(unquote_plus(each.split("=")[0])))
        path = self._any_credential.sub(lambda _: self._path(self.base), url.path)
        return replace(url, path=path, query="&".join(kept))

    def sent(self, url: Url, credentials: Credentials) -> Url:
        """`url` lies under the base. What this gives is for the server's eyes alone."""
        url = self.without_own(url)
        start = MENTION.sub(
            lambda found: quote(credentials.fill(found[0]).strip(), "/:@"),
            self._path(self.template),
        )
        added = {name: credentials.fill(value).strip() for name, value in self.query.items()}
        query = "&".join(filter(None, [url.query, urls.form(added, "query")]))
        return replace(url, path=start + url.path.removeprefix(self._path(self.base)), query=query)

    def shown(self, link: str) -> str:
        """A link that has been scrubbed, as one that a borrower can follow."""
        return link.replace(self.template.rstrip("/"), self.base.rstrip("/"), 1)

    @cached_property
    def _any_credential(self) -> re.Pattern[str]:
        fixed = MENTION.split(self._path(self.template))[::2]
        return re.compile("^" + "[^/]+".join(map(re.escape, fixed)))

    def _is_owners(self, name: str) -> bool:
        return any(may_be_read_as(name.strip(), own) for own in self.query)

    @staticmethod
    def _path(base: str) -> str:
        return re.sub(r"^\w+://[^/]*", "", base).rstrip("/")


def read_template(typed: str) -> str:
    """A base URL in its one spelling, which may name secrets in its path."""
    names, base = mentioned(typed), urls.read_base(MENTION.sub(_MARK, typed))
    if base and urls.resolve("", base).path.count(_MARK) != len(names):
        raise Failed("a secret can be in a base URL's path, and not in its host")
    for name in names:
        base = base.replace(_MARK, mention(name), 1)
    return base


def read_query(lines: Iterable[str]) -> dict[str, str]:
    """Errors never quote a line, which may hold a credential."""
    query: dict[str, str] = {}
    for line in lines:
        name, _, value = (part.strip() for part in line.partition("="))
        if not (re.fullmatch(r"[\w.$-]{1,60}", name, re.ASCII) and value and value.isprintable()):
            raise UsageError("--query takes NAME=VALUE, like 'key={secret:NAME}'")
        if name in query:
            raise UsageError(f"the query's {name} is given twice")
        query[name] = value
    return query
