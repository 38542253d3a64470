"""A profile's file: its format, and reading it."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, TypeAlias

from pydantic import AfterValidator, BaseModel, ConfigDict, JsonValue

from fence.home.clock import local_now
from fence.profiles.plan import SHIPPED, profiles_in
from harness.agents.loading import naming, toml_in
from vats import urls
from vats.errors import FenceError, UsageError
from vats.hosts import read_pattern
from vats.interfaces import suggest
from vats.rules.catalog import rule_from_text
from vats.things.http.passing import read_name
from vats.typed_credentials import read_headers


def _checked_by(check: Callable[[str], object]) -> AfterValidator:
    def validate(text: str) -> str:
        try:
            check(text.strip())
        except FenceError as error:
            raise ValueError(str(error)) from None
        return text.strip()

    return AfterValidator(validate)


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("it has a NUL in it")
    return text


def _variable(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise UsageError(f"{name!r:.40} is not a variable's name")


def _in_home(path: str) -> None:
    parts = PurePosixPath(path).parts
    if not parts or parts[0] in ("/", "~") or ".." in parts or "\0" in path:
        raise UsageError(f"{path!r:.40} is not a path inside the private home, like .config/a.json")


def _whole_path(path: str) -> None:
    if not path.startswith(("/", "~/")) or "\0" in path:
        raise UsageError(f"{path!r:.40} does not start with / or ~/")


def _key_header(line: str) -> None:
    if "{key}" not in "".join(read_headers([line]).values()):
        raise UsageError("say where the key goes, as in 'Authorization: Bearer {key}'")


Variable: TypeAlias = Annotated[str, _checked_by(_variable)]
Text: TypeAlias = Annotated[str, AfterValidator(_without_nul)]
Host: TypeAlias = Annotated[str, _checked_by(read_pattern)]
Base: TypeAlias = Annotated[str, _checked_by(urls.read_base)]
RuleText: TypeAlias = Annotated[str, _checked_by(lambda text: rule_from_text(text, local_now()))]
Files: TypeAlias = dict[Annotated[str, _checked_by(_in_home)], str | dict[str, JsonValue]]


class Startup(BaseModel):
    """What the program is given when it starts."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    arguments: list[Text] = []
    variables: dict[Variable, Text] = {}
    files: Files = {}


class Section(Startup):
    """Settings that hold together. Those of all the sections that apply to a run are merged."""

    rules: list[RuleText] = []
    headers: list[Annotated[str, _checked_by(read_name)]] = []
    hosts: list[Host] = []
    quiet_hosts: list[Host] = []
    read: list[Annotated[str, _checked_by(_whole_path)]] = []
    pass_variables: list[Variable] = []
    note: str = ""


class Login(Section):
    base: Base = ""


class Profile(Section):
    extends: str = ""
    base: Base = ""
    base_variables: list[Variable] = []
    keys: dict[Variable, Annotated[str, _checked_by(_key_header)]] = {}
    allow_server_tools: bool = False

    with_key: Section = Section()
    with_login: Login | None = None
    with_mcp: Startup = Startup()
    without_server_tools: Section = Section()


def load_profile(file: Path) -> Profile:
    with naming(file, Profile):
        profile = Profile.model_validate(written := toml_in(file))
        if profile.extends:
            shipped = profiles_in(SHIPPED)
            if (name := profile.extends.strip()) not in shipped:
                raise UsageError(f"{file}: it cannot extend {name!r:.40}; {suggest(name, shipped)}")
            profile = Profile.model_validate(merged(toml_in(shipped[name]), written))
    has_rules = profile.rules or profile.with_key.rules
    if not profile.base and (profile.keys or has_rules or profile.base_variables):
        raise UsageError(f"{file}: give base, the URL of its model's API")
    if profile.base and not has_rules:
        raise UsageError(f"{file}: give rules, such as 'url(\"/chat/completions\")'")
    if profile.with_login and not (profile.rules or profile.with_login.rules):
        raise UsageError(f"{file}: give rules in with_login too")
    sections = (profile, profile.with_key, profile.with_login, profile.without_server_tools)
    passed = {name for each in sections if each for name in each.pass_variables}
    if exposed := profile.keys.keys() & passed:
        raise UsageError(f"{file}: {min(exposed)} is in keys, so take it out of pass_variables")
    return profile


def merged(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """Tables merge, a list that adds something is appended, and otherwise the second wins."""
    both = dict(first)
    for name, value in second.items():
        match both.get(name), value:
            case dict(old), dict():
                both[name] = merged(old, value)
            case list(old), list():
                both[name] = old if all(each in old for each in value) else old + value
            case _:
                both[name] = value
    return both
