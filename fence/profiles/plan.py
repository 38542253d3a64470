"""What a run's profile comes to. A program with none imports nothing slow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fence.home import Home
from fence.profiles.model_api import ModelApi
from vats.errors import UsageError
from vats.interfaces import suggest

SHIPPED = Path(__file__).parent / "shipped"
PLACEHOLDER = "key-added-by-a-proxy"  # Claude Code knows an approved key by its last 20 characters.


@dataclass(frozen=True)
class Launch:
    command: tuple[str, ...]
    variables: Mapping[str, str]


@dataclass(frozen=True)
class Plan:
    """`Plan()` is that of a program with no profile."""

    name: str = ""
    api: ModelApi | None = None
    hosts: tuple[str, ...] = ()  # To lend, as `--host` does.
    quiet_hosts: tuple[str, ...] = ()  # To refuse without fuss.
    read: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()  # For the owner, at the start.

    def launch(
        self, command: Sequence[str], *, home: Path, home_inside: Path, folder: Path, mcp_url: str
    ) -> Launch:
        """Writes the profile's files into the private `home`. The other paths and the URL are as
        the program sees them, and the URL is empty if there is no MCP server."""
        return Launch(tuple(command), {})


def profiles_in(folder: Path) -> dict[str, Path]:
    return {file.stem: file for file in folder.glob("[!.]*.toml")}


def plan_for(
    command: Sequence[str],
    home: Home,
    environment: Mapping[str, str],
    *,
    profile: str | None = None,
    allow_server_tools: bool = False,
) -> Plan:
    """`profile` is a name, or "none". Without it, the program's name is taken.
    A key that is found in `environment` is kept as a secret."""
    files = profiles_in(SHIPPED) | profiles_in(home.path / "profiles")
    name = Path(command[0]).name if profile is None else profile.strip()
    if name in files:
        from fence.profiles.planning import plan_from
        from fence.profiles.profile import load_profile

        loaded = load_profile(files[name])
        return plan_from(name, loaded, home.secrets, environment, allow_server_tools)
    if profile is not None and name != "none":
        raise UsageError(f"there is no profile {name!r:.40}; {suggest(name, files)}")
    return Plan()
