"""Works out which files are a program's own, so that the jail can show it those and no more.

A folder is taken for its shape (a venv, a Python, a package), and then only the parts that hold
code. A program's files may lie, and it can rewrite some between starts, so a `#!` line, or a link
where it can write, is believed only if it leads to a compiled program.
"""

import os
import pwd
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from vats.sandbox.commands import found, head, own_path, script_index, shebang
from vats.sandbox.program_spec import is_hidden, last_link, real, within

_SIGNS_OF_A_HOME = (".ssh", ".profile", ".bashrc", ".zshrc", ".local")
_MANIFESTS = ("package.json", "pyproject.toml")
_CODE_FOLDERS = ("src", "lib", "dist", "build")
_CODE_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts")
_MACH_O = (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")  # For one processor, and for several.
_COMPILED = _MACH_O if sys.platform == "darwin" else (b"\x7fELF",)
_LIBRARIES = ("lib", "lib64", "libexec")
WHOLE = (*_LIBRARIES, "bin", "share", "include", "ssl", "conf", "pyvenv.cfg")
_SIGNS_OF_A_PREFIX = ("lib/py*3*/os.py", "conda-meta", "include/node", "lib/node_modules", "jmods")


def redirected(path: Path, writable: Sequence[Path], depth: int = 40) -> bool:
    """Whether the way to `path` passes a link that the program could have made."""
    if (step := last_link(path)) is None:
        return False
    folder = real(step.parent)
    if not depth or within(folder, writable):
        return True
    ways = folder / step.readlink(), step.parent
    return any(redirected(way, writable, depth - 1) for way in ways)


def is_a_home(folder: Path) -> bool:
    with suppress(KeyError):  # A container may have no entry for its user.
        if real(pwd.getpwuid(os.getuid()).pw_dir).is_relative_to(folder):
            return True
    return folder == folder.parent or any(
        os.path.lexists(folder / sign) for sign in _SIGNS_OF_A_HOME
    )


def _has(folder: Path, names: Iterable[str]) -> bool:
    return any(os.path.lexists(folder / name) for name in names)


def requirements(command: Sequence[str], cwd: Path) -> tuple[dict[str, str], list[Path]]:
    """The variables and the files that a command needs, if others may write in `cwd`."""
    environment = {"PATH": own_path(command, cwd)}
    own = Installation(command, environment["PATH"], cwd, [cwd])
    if own.user_base:
        environment["PYTHONUSERBASE"] = str(own.user_base)
    return environment, sorted(own.readable | own.code)


def code_folders(command: Sequence[str], cwd: Path) -> set[Path]:
    """Those of its `requirements` that are a project's, and may have secrets among the code."""
    return Installation(command, own_path(command, cwd), cwd, [cwd]).code


class Installation:
    """The files that a command needs in order to run: its interpreter, packages and code."""

    def __init__(
        self, command: Sequence[str], path: str, cwd: Path, writable: Sequence[Path]
    ) -> None:
        self.readable: set[Path] = set()
        self.code: set[Path] = set()  # A project's folders, to be read less their hidden files.
        self.listable: set[Path] = set()  # Python lists a folder to import from it.
        self.named: set[Path] = set()  # Its programs and scripts, by names that may be links.
        self.user_base: Path | None = None  # Where `pip install --user` put it.
        self._path, self._cwd, self._writable = path, cwd, writable
        self._seen: set[Path] = set()
        self.add(command[0])
        if index := script_index(command):
            self._script(cwd / command[index])
        elif "-m" in command[1:-1] and Path(command[0]).name.startswith("py"):
            module = command[command.index("-m") + 1].partition(".")[0]
            if module.isidentifier() and _has(cwd, [f"{module}.py", f"{module}/__init__.py"]):
                self._code_in(real(cwd))

    def add(self, program: str) -> None:
        self._program(program, may_be_script=True)

    def _take(self, folder: Path, names: Iterable[str]) -> None:
        self.readable.update(folder / name for name in names if os.path.lexists(folder / name))

    def _take_code(self, project: Path, names: Iterable[str]) -> None:
        for name in names:
            if os.path.isdir(project / name):  # noqa: PTH112 (Path's raises where it may not look)
                self.code.add(project / name)
            else:
                self._take(project, [name])

    def _program(self, name: str, may_be_script: bool = False) -> None:
        program = found(name, self._path, self._cwd)
        if program is None or program in self._seen:
            return
        self._seen.add(program)
        file = real(program)
        if head(file, 4) in _COMPILED:
            self.readable.add(file)
            self.named.add(program)
            self._venv(program)
            self._prefix(file)
            self._node_modules(file)
        elif may_be_script:
            self._script(program)

    def _script(self, script: Path) -> None:
        file = real(script)
        if redirected(script, self._writable) and not within(file, self._writable):
            return
        if file.is_dir():  # As in `node .`
            file /= "package.json"
        if not file.is_file():
            return
        self.readable.add(file)
        self.named.add(script)
        if asked := shebang(file):
            self._program(asked[0])
        if self._venv(file) or self._node_modules(file):
            return
        if file.parent.name == "bin" and any(file.parent.parent.glob("lib/python3*/site-packages")):
            self._prefix(file)
        elif file.suffix in _CODE_SUFFIXES or file.name == "package.json" or "node" in asked:
            self._project(file)

    def _venv(self, file: Path) -> bool:
        venv = real(file.parent).parent
        settings = os.fsdecode(head(venv / "pyvenv.cfg", 4096))
        if not settings:
            return False
        self._parts(venv, WHOLE)
        self._editable(venv)
        self._program(str(venv / "bin/python"))
        if base := re.search(r"^home *= *(/[^\0\r\n]*)", settings, re.MULTILINE):
            self._program(f"{base[1]}/python3")  # It may hold a copy, not a link.
        return True

    def _prefix(self, file: Path) -> None:
        if file.parent.name != "bin":
            return
        prefix = file.parent.parent
        if "Cellar" in prefix.parts:  # Homebrew's programs link against each other's libraries.
            brew = Path(*prefix.parts[: prefix.parts.index("Cellar")])
            self._take(brew, ["Cellar", "lib", "opt"])
        if prefix.parent.parent.name == "Python.framework":
            self._take(prefix, ["Python", "Resources", "etc"])
        whole = any(any(prefix.glob(sign)) for sign in _SIGNS_OF_A_PREFIX)
        self._parts(prefix, WHOLE if whole else _LIBRARIES)

    def _parts(self, prefix: Path, names: Sequence[str]) -> None:
        if prefix.name == ".local" or is_a_home(prefix):  # Shared with all else of the owner's.
            for pattern in ("lib/python3*", "lib/libpython3*", "lib/node_modules", "pyvenv.cfg"):
                self.readable.update(prefix.glob(pattern))
            if prefix.name == ".local" and any(prefix.glob("lib/python3*/site-packages")):
                self.user_base = prefix
        elif _has(prefix, (*_MANIFESTS, ".git", ".env")):  # A project that has a `bin`.
            self._take_code(prefix, names)
        else:
            self._take(prefix, names)

    def _editable(self, venv: Path) -> None:
        """Any package can claim any folder as its source, so only the venv's own project counts."""
        project = venv.parent
        if is_a_home(project) or not _has(project, ("pyproject.toml", "setup.py")):
            return
        claimed = []
        for listing in venv.glob("lib/python3*/site-packages/*.pth"):
            claimed += re.findall(rb"(?m)^/[^\0\r\n]*", head(listing, 1 << 16))
        for finder in venv.glob("lib/python3*/site-packages/__editable__*finder.py"):
            claimed += re.findall(rb"': '(/[^\0']*)/[^/']*'", head(finder, 1 << 16))  # setuptools.
        for folder in {real(os.fsdecode(each)) for each in claimed}:
            if folder.is_relative_to(project):
                self._code_in(folder)

    def _node_modules(self, file: Path) -> bool:
        outermost = [folder for folder in file.parents if folder.name == "node_modules"][-1:]
        self.readable.update(outermost)
        return bool(outermost)

    def _project(self, script: Path) -> None:
        """A script that belongs to no package gets nothing that lies beside it."""
        if script.suffix != ".py":
            for folder in script.parents:
                self._take(folder, ["node_modules", "package.json"])
        for root in script.parents[:3]:
            if _has(root, _MANIFESTS):
                self._code_in(root)
                return

    def _code_in(self, folder: Path) -> None:
        if is_a_home(folder) or not os.access(folder, os.R_OK) or not folder.is_dir():
            return
        self.listable.add(folder)
        code = [
            entry.name
            for entry in folder.iterdir()
            if entry.suffix in _CODE_SUFFIXES or _has(entry, ["__init__.py"])
            if not is_hidden(entry.name)
        ]
        self._take_code(folder, {*_MANIFESTS, *_CODE_FOLDERS, *code})
