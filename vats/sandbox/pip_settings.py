"""Where the owner's pip gets packages, as variables."""

import configparser
import os
from collections.abc import Mapping
from pathlib import Path

from vats.errors import UsageError

_KEPT = (
    *("index-url", "extra-index-url", "no-index", "find-links", "trusted-host", "cert"),
    *("constraint", "only-binary", "uploaded-prior-to"),
)


def pip_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """They may hold credentials. A virtual environment's pip.conf is not read."""
    parser = configparser.RawConfigParser()
    for file in _files(environment):
        try:
            parser.read(file, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):  # Its message would quote the line.
            raise UsageError(f"cannot read {file}; `pip config list` says why") from None
    written = {
        _variable(name): value
        for section in ("global", "install")
        if parser.has_section(section)
        for name, value in parser.items(section)
    }
    given = written | {name: value for name, value in environment.items() if value.strip()}
    return {
        name: " ".join(word.strip("\"'") for word in given[name].split())
        for name in map(_variable, _KEPT)
        if given.get(name)
    }


def _variable(option: str) -> str:
    return "PIP_" + option.removeprefix("--").upper().replace("-", "_")


def _files(environment: Mapping[str, str]) -> list[Path]:
    """In pip's order, in which the last wins."""
    if (named := environment.get("PIP_CONFIG_FILE", "")) == os.devnull:
        return []
    home = environment.get("HOME", "")
    system = (environment.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    own = [f"{home}/.pip", f"{environment.get('XDG_CONFIG_HOME') or home + '/.config'}/pip"]
    own.append(f"{home}/Library/Application Support/pip")
    folders = [*(f"{each}/pip" for each in system), "/etc"]
    folders += [] if Path(named).is_file() else own
    return [*(Path(folder, "pip.conf") for folder in folders), Path(named)]
