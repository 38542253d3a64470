"""The names that `--host` takes for several hosts at once.

Where packages come from is read from the owner's own settings, and never from a project's files,
which an agent could have written.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from vats import urls
from vats.errors import Failed, UsageError
from vats.hosts import Endpoint
from vats.sandbox.pip_settings import pip_settings
from vats.sandbox.registries import fetch_settings, without_credentials

_FORGES = {
    "github": ("github.com", "codeload.github.com", "*.githubusercontent.com"),
    "gitlab": ("gitlab.com",),
    "bitbucket": ("bitbucket.org",),
    "codeberg": ("codeberg.org",),
}
_FORGES["forges"] = sum(_FORGES.values(), ())
_PYTHON = re.compile(r"(PIP|UV)_(?!PYTHON_).*")
_NODE = re.compile(r"npm_config_((@.+:)?registry|before|min.release.age|ca|cafile|//.+)")
_NAMES_FILES = re.compile(r"PIP_(CERT|CONSTRAINT)|npm_config_cafile")
_NAMES_SETTINGS = re.compile(r"HOME|(PIP|UV)_CONFIG_FILE|XDG_CONFIG_.*|npm_config_userconfig", re.I)
_NAMES_HOSTS = re.compile(r".*((?<!NO_)INDEX|INDEX_URL|FIND_LINKS|REGISTRY)", re.IGNORECASE)
_PYPI = "https://pypi.org/simple"
_NPM = "https://registry.npmjs.org"
_COMPANIONS = {
    "pypi.org:443": "files.pythonhosted.org:443",
    "registry.npmjs.org:443": "registry.yarnpkg.com:443",
}


@dataclass(frozen=True)
class Hosts:
    hosts: tuple[str, ...] = ()  # Each is HOST[:PORT].
    variables: Mapping[str, str] = field(default_factory=dict)
    read: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()


def expand_hosts(given: Sequence[str], environment: Mapping[str, str]) -> Hosts:
    """What is no set's name stays as it is."""
    sets = [_expanded(text, _owners_own(environment)) for text in given]
    return Hosts(
        tuple(dict.fromkeys(host for each in sets for host in each.hosts)),
        {name: value for each in sets for name, value in each.variables.items()},
        tuple(dict.fromkeys(path for each in sets for path in each.read)),
        tuple(dict.fromkeys(note for each in sets for note in each.notes)),
    )


def _owners_own(environment: Mapping[str, str]) -> dict[str, str]:
    """A relative path leads into the project, and `npm run` makes variables of its .npmrc."""
    return {
        name: value
        for name, value in environment.items()
        if not (_NAMES_SETTINGS.fullmatch(name) and not value.startswith("/"))
        and not ("npm_execpath" in environment and name.lower().startswith("npm_config_"))
    }


def _expanded(text: str, environment: Mapping[str, str]) -> Hosts:
    match text.strip().strip("\"'").lower():
        case "pypi":
            settings = _fitting(_PYTHON, fetch_settings(environment) | pip_settings(environment))
            return _packages("pypi", _for_both(settings), "PIP_INDEX_URL", _PYPI)
        case "npm":
            corepack = _fitting(re.compile("COREPACK_NPM_REGISTRY"), environment)
            settings = _fitting(_NODE, fetch_settings(environment)) | corepack
            return _packages("npm", settings, "npm_config_registry", _NPM)
        case name if name in _FORGES:
            return Hosts(tuple(f"{host}:443" for host in _FORGES[name]))
    return Hosts((text,))


def _fitting(names: re.Pattern[str], settings: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in settings.items() if names.fullmatch(name)}


def _for_both(settings: dict[str, str]) -> dict[str, str]:
    """An index that only pip or only uv was told of serves both, since PyPI is then not lent."""
    uvs = settings.get("UV_DEFAULT_INDEX") or settings.get("UV_INDEX_URL")
    if uvs:
        return {"PIP_INDEX_URL": re.sub(r"^[\w.-]+=", "", uvs)} | settings
    pips = settings.get("PIP_INDEX_URL")
    return settings | ({"UV_DEFAULT_INDEX": pips} if pips else {})


def _packages(name: str, settings: Mapping[str, str], main: str, usual: str) -> Hosts:
    variables = without_credentials(settings)
    named = [value for key, value in variables.items() if _NAMES_HOSTS.fullmatch(key)]
    places = [re.sub(r"^[\w.-]+=", "", word) for value in named for word in value.split()]
    hosts = [_host(name, url) for url in [*places, variables.get(main, usual)] if _is_web(url)]
    hosts += [_COMPANIONS[host] for host in hosts if host in _COMPANIONS]
    note = f"--host {name} leaves out your credentials, so an index that needs them will refuse."
    places += [value for key, value in variables.items() if _NAMES_FILES.fullmatch(key)]
    return Hosts(tuple(hosts), variables, _existing(places), (note,) * (variables != settings))


def _is_web(place: str) -> bool:
    return place.lower().startswith(("http://", "https://"))


def _host(name: str, url: str) -> str:
    try:
        parts = urlsplit(url)
        origin = urls.read_origin(parts.scheme, parts.netloc)
    except (Failed, ValueError) as error:
        raise UsageError(f"--host {name}: in your settings, {url!r:.80}: {error}") from None
    return str(Endpoint(origin.host, origin.port))


def _existing(places: Iterable[str]) -> tuple[Path, ...]:
    """An index may be a folder of this machine's."""
    paths = (Path(unquote(place.removeprefix("file://"))) for place in places)
    return tuple(path for path in paths if path.is_absolute() and path.exists())
