"""What an isolated program has to read for the commands on the owner's PATH to work.

Only programs and their installations: a tool's own folder also holds its logins (`~/.cargo`).
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from vats.sandbox.commands import SYSTEM_PATH
from vats.sandbox.grants import system_paths
from vats.sandbox.installation import WHOLE, Installation, is_a_home, redirected
from vats.sandbox.program_spec import is_hidden, real, within

_LIKE_PYENV = "bin libexec plugins *.d shims version completions"
# The variable that names each manager's folder, its usual place, its parts, and its installations.
_MANAGERS = {
    "PYENV_ROOT": (".pyenv", _LIKE_PYENV, "versions/* versions/*/envs/*"),
    "RBENV_ROOT": (".rbenv", _LIKE_PYENV, "versions/*"),
    "NODENV_ROOT": (".nodenv", _LIKE_PYENV, "versions/*"),
    "NVM_DIR": (".nvm", "nvm.sh nvm-exec alias", "versions/node/*"),
    "RUSTUP_HOME": (".rustup", "toolchains settings.toml update-hashes", ""),
    "UV_PYTHON_INSTALL_DIR": (".local/share/uv/python", "*-*", ""),
    "GOROOT": ("", "bin pkg src lib go.env VERSION", ""),
    "JAVA_HOME": ("", "bin lib conf include jmods release", ""),
}
_LOGINS = ("pip.conf", "etc/npmrc", "etc/gemrc", ".condarc")
_CHOICES = "PYENV_VERSION RBENV_VERSION NODENV_VERSION RUSTUP_TOOLCHAIN VIRTUAL_ENV CONDA_PREFIX"


@dataclass(frozen=True)
class Toolchains:
    paths: tuple[Path, ...]  # For `Isolation.tools`.
    environment: Mapping[str, str]

    def moved(self, project: Path, to: Path) -> "Toolchains":
        """For a copy of the project at another path."""

        def there(text: str) -> str:
            path = Path(text)
            return str(to / path.relative_to(project)) if within(path, [project]) else text

        environment = {
            name: os.pathsep.join(map(there, value.split(os.pathsep)))
            for name, value in self.environment.items()
        }
        return Toolchains(self.paths, environment)


def toolchains(owners: Mapping[str, str], cwd: Path) -> Toolchains:
    """From the owner's environment. `cwd` is the project, whose own files are not believed."""
    named = [Path(each) for each in owners.get("PATH", "").split(os.pathsep) if each]
    folders = list(dict.fromkeys([*named, *map(Path, SYSTEM_PATH)]))
    environment = {name: owners[name] for name in _CHOICES.split() if name in owners}
    environment["PATH"] = os.pathsep.join(map(str, folders))
    paths: set[Path] = set()
    for variable, (usual, parts, installations) in _MANAGERS.items():
        root = Path(owners.get(variable) or (usual and Path(owners.get("HOME", ""), usual)))
        if root.is_absolute() and os.path.isdir(root) and not is_a_home(real(root)):
            environment[variable] = str(root)
            paths.update(_matching(root, parts))
            paths.update(_without_logins(root, installations))

    project = [] if is_a_home(real(cwd)) else [real(cwd)]
    own = Installation([str(cwd / ".venv/bin/python")], environment["PATH"], cwd, project)
    system = system_paths(False)
    for folder in folders:
        if not folder.is_absolute() or within(folder, paths) or redirected(folder, project):
            continue
        if within(real(folder), project):
            own.add(str(folder / "python"))
        elif not within(real(folder), system):
            paths.update(_programs_in(folder, own))
        elif "local" in folder.parts:  # People link their own installations from there.
            for link in _matching(folder, "*"):
                if link.is_symlink() and not within(real(link), system):
                    own.add(str(link))
    if own.user_base:
        environment["PYTHONUSERBASE"] = str(own.user_base)
    paths.update(path for path in own.readable if not within(path, project))
    paths.update(own.named)
    return Toolchains(tuple(sorted(paths)), environment)


def _matching(folder: Path, patterns: str) -> Iterator[Path]:
    for pattern in patterns.split():
        with suppress(OSError):
            yield from folder.glob(pattern)


def _without_logins(root: Path, installations: str) -> list[Path]:
    """Their folder whole if none has a registry's settings, since each mount takes time."""
    prefixes = list(_matching(root, installations))
    if any(os.path.lexists(prefix / name) for prefix in prefixes for name in _LOGINS):
        return [part for prefix in prefixes for part in _matching(prefix, " ".join(WHOLE))]
    return [root / "versions"] if prefixes else []


def _programs_in(folder: Path, own: Installation) -> list[Path]:
    """The folder, if it has nothing but programs. Their installations are added to `own`."""
    if folder.parts[1:2] == ("mnt",) and len(folder.parts[2:3] and folder.parts[2]) == 1:
        return []  # Windows' programs, under WSL.
    everything = list(_matching(folder, "*"))
    programs = [
        path
        for path in everything
        if not is_hidden(path.name) and os.access(path, os.X_OK) and path.is_file()
    ]
    place = real(folder)
    for program in programs:
        file = real(program) if program.is_symlink() else place / program.name
        if own.readable.isdisjoint((file, *file.parents)):
            own.add(str(program))
    return [folder] if programs == everything and programs else programs
