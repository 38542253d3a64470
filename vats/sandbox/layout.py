"""Decides what is at each path of an isolated program's file system. Nothing else is there.

The deepest entry that holds a path decides it. A program can leave links in what it writes, for a
later run to follow, so no source is reached through such a link, and no entry is placed beyond one.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from vats.errors import UsageError
from vats.sandbox.grants import (
    around,
    check_grant,
    entries,
    private_in_system,
    system_paths,
    writable,
)
from vats.sandbox.installation import Installation, redirected
from vats.sandbox.program_spec import (
    OWN_FILES,
    Isolation,
    JailedProgram,
    JailGrants,
    Mount,
    NotStarted,
    is_hidden,
    last_link,
    real,
    within,
)

ROOT, TMP, DEV, PROC = Path("/"), Path("/tmp"), Path("/dev"), Path("/proc")
# It is in every isolated jail, with its standard library.
PYTHON = real(getattr(sys, "_base_executable", sys.executable))
# More settings that may hold a password. Here they can be made empty, which programs bear.
_SETTINGS = "gitconfig yarnrc gemrc condarc conda/.condarc conda/condarc maven/settings.xml apt"
_MOST_FILES_OF_CODE = 200


@dataclass(frozen=True)
class Empty:
    """A folder that has only the entries beneath it."""

    writable: bool = False


@dataclass(frozen=True)
class Link:
    target: Path


Entry = Mount | Empty | Link | bytes


class Layout:
    def __init__(self, program: JailedProgram, own: Installation, overlays: bool) -> None:
        allowed, asked = program.walls or JailGrants(), program.isolation or Isolation()
        self.entries: dict[Path, Entry] = {ROOT: Empty(), TMP: Empty(True), DEV: Empty(True)}
        self._code: dict[Path, list[Path]] = {}  # Folders of which only these files are meant.
        self._never = [real(path) for path in allowed.never]
        self._changeable = writable(allowed, program.private_home)
        self._changeable += [real(m.source) for m in asked.mounts if m.how == "write"]
        granted = list(self._grants(allowed))
        home = real(program.private_home)
        chosen = [Mount(home, asked.home_at or home, "write"), *map(self._checked, asked.mounts)]
        self._covered = [mount.at for mount in (*granted, *chosen)]

        system = [path for path in system_paths(False) if not within(path, (DEV, PROC))]
        self._show(map(real, system))
        self._hide([*private_in_system(), *(Path("/etc", name) for name in _SETTINGS.split())])
        self._installation(allowed, asked, own)
        for mount in (*granted, *chosen):
            read_only = mount.how == "scratch" and not overlays
            self.entries[mount.at] = replace(mount, how="read") if read_only else mount
        self._our_python()
        for mount in [entry for entry in self.entries.values() if isinstance(entry, Mount)]:
            self._hide_in(mount)
        self.entries.update(asked.files)
        read = (e.at for e in self.entries.values() if isinstance(e, Mount) and e.how == "read")
        if not asked.needs_tmp and any(TMP in at.parents for at in read):
            self.entries[TMP] = Empty() if self.entries[TMP] == Empty(True) else self.entries[TMP]

        cwd = program.cwd.absolute()
        named = (*system, *own.named, *asked.tools, *allowed.read, *allowed.write, cwd)
        self._links([*named, program.private_home])
        self.folders = [  # To work in, though all in them is out of sight.
            folder
            for folder in (real(cwd), *own.listable)
            if os.path.isdir(folder) and isinstance(self.entries[self._holder(folder)], Empty)
        ]
        for at in self.entries:
            self._check_place(at)

    def replace_file(self, path: Path, content: bytes) -> None:
        if self._is_shown(at := real(path)) and at.is_file():
            self.entries[at] = content

    def openable(self) -> dict[str, bool]:
        """The paths beneath which files may be opened, and whether for writing too.

        Mounts alone leave two gaps: a named pipe can be written on a read-only one, and what covers
        a hidden file falls off when the owner replaces that file. Landlock closes both,
        except beneath a writable path, such as /tmp.
        """
        covers = [at for at, entry in self.entries.items() if entry in (b"", Empty())]
        paths = {PROC: False}
        for at, entry in self.entries.items():
            if isinstance(entry, Mount) and entry.how == "read":
                hidden = [entry.source / c.relative_to(at) for c in covers if within(c, [at])]
                for path in around(self._code.get(at, [entry.source]), hidden):
                    paths.setdefault(at / path.relative_to(entry.source), False)
            elif not isinstance(entry, Link) and entry != Empty():
                paths[at] = not isinstance(entry, bytes)
        return {str(path): writable for path, writable in paths.items()}

    def _holder(self, path: Path) -> Path:
        return path if path in self.entries else self._holder(path.parent)

    def _is_shown(self, path: Path) -> bool:
        holder = self.entries[self._holder(path)]
        return isinstance(holder, Mount) and holder.source == holder.at

    def _show(self, paths: Iterable[Path]) -> None:
        for path in sorted(paths):
            if not self._is_shown(path) and os.path.exists(path):
                self.entries[path] = Mount(path, path)

    def _hide(self, paths: Iterable[Path]) -> None:
        for path in sorted(paths):
            readable = os.access(path, os.R_OK) or os.access(path, os.X_OK)
            shown = readable and self._is_shown(path) and not within(path, self._covered)
            if shown and real(path) == path:
                self.entries[path] = Empty() if path.is_dir() else b""

    def _grants(self, allowed: JailGrants) -> Iterator[Mount]:
        for path in (*allowed.read, *allowed.write):
            check_grant(path, self._never, self._changeable)
            if real(path) == DEV or within(real(path), [PROC, OWN_FILES]):
                raise UsageError(f"{path} cannot be allowed: the jail has its own")
        written = [real(path) for path in allowed.write]
        for path in {*map(real, allowed.read), *written}:
            whole = [path] if path != ROOT else set(ROOT.iterdir()) - {DEV, PROC, OWN_FILES}
            for each in whole:
                if each.exists() and not each.is_symlink():
                    yield Mount(each, each, "write" if within(each, written) else "read")

    def _checked(self, mount: Mount) -> Mount:
        for path in filter(None, (mount.source, mount.kept_in)):
            if redirected(path.absolute(), [*self._changeable, *self._never]):
                raise NotStarted(f"{path} is behind a link that a program could make: remove it")
        kept_in = mount.kept_in and real(mount.kept_in)
        return replace(mount, source=real(mount.source), kept_in=kept_in)

    def _installation(self, allowed: JailGrants, asked: Isolation, own: Installation) -> None:
        withheld = [real(path) for path in allowed.withheld]
        barred = {*self._covered, *self._never, *withheld}

        def usable(paths: Iterable[Path]) -> list[Path]:
            return [p for p in paths if barred.isdisjoint((p, *p.parents)) and real(p) == p]

        changeable = [*self._changeable, *self._covered]
        tools = [real(path) for path in asked.tools if not redirected(path, changeable)]
        self._show(usable([*own.readable, *tools]))
        # A project may lie in a folder that is shown whole, such as /usr/local.
        exposed = [project for project in own.listable if self._is_shown(project)]
        code = usable({*own.code, *allowed.code})
        found = [path for folder in (*code, *exposed) for path in entries(folder)]
        files = [p for p in found if within(p, code) and not is_hidden(p.name)]
        if len(files) > _MOST_FILES_OF_CODE:
            self._code = {
                folder: [path for path in files if path.is_relative_to(folder)]
                for folder in code
                if not self._is_shown(folder)
            }
            self._show(code)
        else:  # File by file, so that a `src/.env` that is made later is not seen either.
            self._show(usable(files))
            own.named.update(path for path in files if path.is_symlink())
        self._hide([*withheld, *(path for path in found if is_hidden(path.name))])

    def _our_python(self) -> None:
        """It runs the first process, before seccomp. So no program may have written it."""
        prefix = real(sys.base_prefix)
        holder = self.entries[self._holder(prefix)]
        if isinstance(holder, Mount) and holder != Mount(holder.at, holder.at):
            self.entries[prefix] = Mount(prefix, prefix)
        self._show(map(real, Installation([str(PYTHON)], "", ROOT, []).readable))

    def _hide_in(self, mount: Mount) -> None:
        named = [real((mount.source / path).parent) / path.name for path in mount.hidden]
        inside = sorted(
            path.relative_to(mount.source)
            for path in {*named, *self._never}
            if mount.source in path.parents and os.path.lexists(path)
        )
        if mount.how == "scratch":
            self.entries[mount.at] = replace(mount, hidden=tuple(inside))
            return
        for path in inside:
            holder, source = self._holder(mount.at / path), mount.source / path
            entry = self.entries[holder]
            same = isinstance(entry, Mount) and entry.source / (mount.at / path).relative_to(holder)
            if same != source or source.is_symlink():
                continue
            self.entries[mount.at / path] = Empty() if source.is_dir() else b""
            # A mount cannot be renamed. Otherwise a later run would find it under another name.
            for above in path.parents[:-1] if mount.how == "write" else ():
                pinned = Mount(mount.source / above, mount.at / above, "write")
                self.entries.setdefault(pinned.at, pinned)

    def _links(self, paths: Iterable[Path]) -> None:
        above = {folder for at in self.entries for folder in at.parents}
        for link in {link for path in paths for link in _links_to(path.absolute())}:
            free = isinstance(self.entries[self._holder(link)], Empty) and link not in self.entries
            if free and link not in above and not within(link, [*self._never, DEV, PROC]):
                self.entries[link] = Link(link.readlink())

    def _check_place(self, at: Path) -> None:
        """Bubblewrap makes the folders on the way, and an old one follows links out to do so."""
        if not at.is_absolute() or ".." in at.parts:
            raise UsageError(f"nothing can be put at {at} in the jail: give a full path")
        holder = self.entries[self._holder(at.parent)]
        if isinstance(holder, Mount):
            for layer in filter(None, (holder.source, holder.kept_in and holder.kept_in / "upper")):
                if real(place := layer / at.relative_to(holder.at)) != place:
                    raise NotStarted(f"there is a link on the way to {place}: remove it")


def _links_to(path: Path, depth: int = 40) -> Iterator[Path]:
    """Each link that is followed on the way to it."""
    if depth and (step := last_link(path)):
        yield (link := real(step.parent) / step.name)
        yield from _links_to(link.parent / link.readlink(), depth - 1)
        yield from _links_to(step.parent, depth - 1)
