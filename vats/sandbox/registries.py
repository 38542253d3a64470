"""The owner's settings for package registries, proxies and certificates, as variables."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path

from vats.errors import UsageError
from vats.sandbox.commands import head

_NETWORK = re.compile(r"(https?|all|no)_proxy", re.IGNORECASE)
_CERTIFICATES = re.compile(
    r"NODE_EXTRA_CA_CERTS|SSL_CERT_(FILE|DIR)|npm_config_cafile", re.IGNORECASE
)
_NPM = re.compile(
    r"npm_config_((@.+:)?registry|(https?[-_])?proxy|noproxy|strict[-_]ssl|ca|cafile|before"
    r"|min[-_]release[-_]age)",
    re.IGNORECASE,
)
_UV = re.compile(
    r"UV_(DEFAULT_INDEX|INDEX|(EXTRA_)?INDEX_URL|INDEX_STRATEGY|NATIVE_TLS|SYSTEM_CERTS"
    r"|INSECURE_HOST|EXCLUDE_NEWER|HTTP_TIMEOUT|PYTHON_INSTALL_MIRROR)"
)
_CREDENTIALS = re.compile(
    r"npm_config_//.+:(_authToken|_auth|_password|username|certfile|keyfile)"
    r"|UV_INDEX_.+_(USERNAME|PASSWORD)|SSL_CLIENT_CERT",
    re.IGNORECASE,
)
_CREDENTIAL_FILES = re.compile(r"npm_config_//.+:(certfile|keyfile)|SSL_CLIENT_CERT")
_USER_IN_URL = re.compile(r"(?<=://)[^/\s]*@|^[^/\s]*:[^/\s]*@")
_KEPT = (_NETWORK, _CERTIFICATES, _NPM, _UV, _CREDENTIALS)
GLOBAL_PREFIX = "npm_config_prefix"


def fetch_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """What `prepared` needs of the owner's environment, .npmrc and uv.toml. It may hold secrets."""
    named = {
        re.sub("(?i)^npm_config_[a-z_]*", lambda found: found[0].lower(), name): value
        for name, value in environment.items()
    }
    return {
        name: value
        for name, value in (_npmrc(named) | _uv_toml(named) | named).items()
        if value and (name == GLOBAL_PREFIX or any(kind.fullmatch(name) for kind in _KEPT))
    }


def without_credentials(settings: Mapping[str, str]) -> dict[str, str]:
    return {
        name: _USER_IN_URL.sub("", value)
        for name, value in settings.items()
        if not _CREDENTIALS.fullmatch(name)
    }


def scrubbed(text: str, settings: Mapping[str, str]) -> str:
    for name, value in settings.items():
        for secret in [value] if _CREDENTIALS.fullmatch(name) else _USER_IN_URL.findall(value):
            text = text.replace(secret, "***")
    return text


def files_named(settings: Mapping[str, str]) -> tuple[Path, ...]:
    """The certificates that a run with these settings has to read."""
    named = [
        Path(path)
        for name, value in settings.items()
        if _CERTIFICATES.fullmatch(name) or _CREDENTIAL_FILES.fullmatch(name)
        for path in value.split(":")
    ]
    return tuple(path for path in named if path.is_absolute() and path.exists())


def _text(file: Path) -> str:
    return head(file, 1 << 20).decode("utf-8-sig", errors="replace")


def _npmrc(environment: Mapping[str, str]) -> dict[str, str]:
    home = environment.get("HOME", "")
    file = environment.get("npm_config_userconfig") or (home and f"{home}/.npmrc")
    settings = {}
    for line in _text(Path(file)).splitlines() if file else []:
        line = re.sub(r"\$\{(\w+)\??\}", lambda name: environment.get(name[1], ""), line)
        key, _, value = (part.strip() for part in line.partition("="))
        key = key if key.startswith(("/", "@")) else key.replace("-", "_")
        value = re.sub(r"\s[;#].*", "", value).strip().strip("\"'")
        settings[f"npm_config_{key}"] = home + value[1:] if value.startswith("~/") else value
    return settings


def _uv_toml(environment: Mapping[str, str]) -> dict[str, str]:
    home = environment.get("HOME")
    folder = environment.get("XDG_CONFIG_HOME") or (home and f"{home}/.config")
    file = environment.get("UV_CONFIG_FILE") or (folder and f"{folder}/uv/uv.toml")
    try:
        written = tomllib.loads(_text(Path(file))) if file else {}
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"cannot read {file}: {error}") from None
    for index in written.pop("index", []):
        if "url" in index and not index.get("explicit"):
            spelt = f"{index['name']}={index['url']}" if "name" in index else index["url"]
            key = "default-index" if index.get("default") else "index"
            written.setdefault(key, []).append(spelt)
    return {
        f"UV_{key.upper().replace('-', '_')}": (
            " ".join(map(str, value)) if isinstance(value, list) else str(value)
        )
        for key, value in written.items()
    }
