"""From a profile and the owner's environment to what one run is lent, and how it starts."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fence.home.clock import local_now
from fence.profiles.model_api import ModelApi, mark
from fence.profiles.plan import PLACEHOLDER, Launch, Plan
from fence.profiles.private_home import write_files
from fence.profiles.profile import Profile, Section, Startup, merged
from vats import urls
from vats.credentials import Secrets, mention
from vats.errors import Failed, UsageError
from vats.rules.catalog import rule_from_text


@dataclass(frozen=True)
class _ProfilePlan(Plan):
    _settings: Section = field(default_factory=Section)
    _profile: Profile = field(default_factory=Profile)

    def launch(
        self, command: Sequence[str], *, home: Path, home_inside: Path, folder: Path, mcp_url: str
    ) -> Launch:
        values = {"home": str(home_inside), "folder": str(folder), "mcp_url": mcp_url}
        values |= {"base": self.api.base.rstrip("/") if self.api else "", "key": PLACEHOLDER}
        settings = _joined(self._settings, *([self._profile.with_mcp] if mcp_url else []))
        write_files(home, _filled(settings.files, values))
        words = list(command)
        if at := next((n for n, word in enumerate(words, 1) if self._names_program(word)), 0):
            words[at:at] = _filled(settings.arguments, values)
        return Launch(tuple(words), _filled(settings.variables, values))

    def _names_program(self, word: str) -> bool:
        """As `claude` does, or `@anthropic-ai/claude-code@2` after `npx`."""
        names = filter(None, (self.name, self._profile.extends.strip()))
        return any(re.fullmatch(rf"(.*/)?{re.escape(name)}([-@.]\S*)?", word) for name in names)


def plan_from(
    name: str, profile: Profile, secrets: Secrets, environment: Mapping[str, str], tools: bool
) -> Plan:
    given = {key: value.strip().strip("\"'").strip() for key, value in environment.items()}
    base = _base(profile, given)
    variable = _key_variable(profile, base, secrets, given)
    sections: list[Section] = [profile]
    notes, credential = [], ""
    if variable or base != urls.read_base(profile.base) or not profile.keys:
        # At the owner's own base, as with a model on loopback, there need be no key.
        shown = [variable] if variable else list(profile.keys)[:1]
        sections += [Section(variables=dict.fromkeys(shown, "{key}")), profile.with_key]
    elif profile.with_login:
        sections.append(profile.with_login)
        base = urls.read_base(profile.with_login.base) or base
    else:
        raise UsageError(f"{name} needs a key for {base}; set {' or '.join(profile.keys)}")
    if variable:
        secret = _secret_name(variable, base)
        credential = profile.keys[variable].replace("{key}", mention(secret))
        if not given.get(variable):
            notes.append(f"It uses the key kept earlier; `fence secret remove {secret}` ends that.")
    if not (tools or profile.allow_server_tools):
        sections.append(profile.without_server_tools)
    passed = {key: given[key] for key in _joined(*sections).pass_variables if given.get(key)}
    settings = _joined(*sections, Section(variables=passed))
    rules = tuple(rule_from_text(text, local_now()) for text in settings.rules)
    return _ProfilePlan(
        name,
        ModelApi(name, base, credential, tuple(settings.headers), rules) if base else None,
        tuple(settings.hosts),
        tuple(settings.quiet_hosts),
        _existing(settings.read, environment),
        (*notes, *(each.note for each in sections if each.note)),
        settings,
        profile,
    )


def _base(profile: Profile, given: Mapping[str, str]) -> str:
    for variable in filter(given.get, profile.base_variables):
        try:
            return urls.read_base(given[variable].rstrip("/"))
        except Failed as error:
            raise UsageError(f"{variable}: {error}") from None
    return urls.read_base(profile.base)


def _secret_name(variable: str, base: str) -> str:
    """It names the base, so that a key that was kept for one never goes to another."""
    return f"{variable:.80}.{mark(base)}"


def _key_variable(profile: Profile, base: str, secrets: Secrets, given: Mapping[str, str]) -> str:
    """The variable whose key is to be used, now or as it was kept. Empty if there is none."""
    kept = [each for each in profile.keys if _secret_name(each, base) in secrets.names()]
    for variable in filter(given.get, profile.keys):
        if not re.fullmatch(r"[!-~]+", key := given[variable]):
            raise UsageError(f"{variable} has a character in it that no key has")
        if variable not in kept or secrets.get(_secret_name(variable, base)) != key:
            secrets.put(_secret_name(variable, base), key)
        return variable
    return kept[0] if kept else ""


def _existing(paths: Sequence[str], environment: Mapping[str, str]) -> tuple[Path, ...]:
    home = Path(environment.get("HOME", "/"))
    whole = (home / path.removeprefix("~/") for path in paths)
    return tuple(path for path in whole if path.exists())


def _joined(*sections: Startup) -> Section:
    tables = (each.model_dump(include=set(Section.model_fields)) for each in sections)
    return Section.model_construct(**functools.reduce(merged, tables))


def _filled(value: Any, values: Mapping[str, str]) -> Any:
    """With each `{name}` of `values` replaced, in the names of a table too. Other braces stay."""
    match value:
        case str():
            return re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), value)
        case list():
            return [_filled(item, values) for item in value]
        case dict():
            return {_filled(key, values): _filled(item, values) for key, item in value.items()}
    return value
