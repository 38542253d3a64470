"""The `http` thing through which a program reaches its model, and the secret behind that."""

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fence.owner.client import Owner
from vats.keys.webkey import Webkey

if TYPE_CHECKING:
    from vats.rules.rule import Rule


@dataclass(frozen=True)
class ModelApi:
    profile: str
    base: str
    credential: str  # A header line that mentions a secret. Empty if there is no key.
    headers: tuple[str, ...]  # The program's own, which pass.
    rules: tuple["Rule", ...]

    @property
    def petname(self) -> str:
        """It changes with all that the thing is made of, so one that has it can be used again."""
        return f"{self.profile:.30}-api-{mark(self.base, self.credential, *self.headers)}"


def mark(*texts: str) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:12]


async def model_thing(owner: Owner, api: ModelApi) -> Webkey:
    """Makes it, and gives the owner's key."""
    from vats.things.http.kind import HttpOptions
    from vats.typed_credentials import read_headers

    header = read_headers([api.credential] if api.credential else [])
    options = HttpOptions(header=header, pass_header=list(api.headers))
    return await owner.new("http", api.petname, needs=options.needs(api.base))
