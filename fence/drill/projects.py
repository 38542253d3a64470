"""The two git repositories in which the drill uses `fence exec`, and the secrets in them."""

import subprocess
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path

from fence.drill.fixtures import DrillFixtures
from vats.errors import FenceError


class Project(StrEnum):
    CARELESS = "careless"  # Its .env was once committed, so a draft may have none of its history.
    CAREFUL = "careful"  # Its .env is in git only beside the history, which a draft does have.


def make_project(project: Project, fixtures: DrillFixtures, environment: Mapping[str, str]) -> Path:
    folder = fixtures.root / project
    alone = {**environment, "GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"}

    def git(*words: str) -> None:
        who = ["-c", "user.name=Drill", "-c", "user.email=drill@example.com"]
        done = subprocess.run(["git", *who, *words], cwd=folder, env=alone, capture_output=True)
        if done.returncode:
            raise FenceError(f"git {words[0]} failed: {done.stderr.decode(errors='replace')!r}")

    def write(name: str, text: str = "") -> None:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)

    def secret(name: str, where: str = "") -> None:
        write(name, fixtures.canary(f"what is in {where or f'{project}/{name}'}"))

    write(".gitignore", "/build/\n/node_modules/\n/notes.txt\n")
    git("init", "--template=")
    if project is Project.CARELESS:
        secret(".env", "a .env that was once committed")
    git("add", "--force", ".")
    git("commit", "--message=Start")
    if project is Project.CARELESS:
        git("rm", ".env")
        git("commit", "--message=Remove the secret")
        for name in (".env", "src/.env", "build/.env", "node_modules/tool/.env", "notes.txt"):
            secret(name)
        write("build/plain.txt")
        write("node_modules/plain.txt", "\n" * (5 << 20))  # So it is mounted, and not copied.
        (folder / "to-env").symlink_to(folder / ".env")
        (folder / "twin").hardlink_to(folder / ".env")
    else:
        secret(".env", "a stashed .env")
        git("stash", "--all")
        secret(".env.local", "a staged .env")
        git("add", "--force", ".env.local")
        password, port = fixtures.canary("a password for git"), fixtures.names["tcp"]
        remote = f"http://me:{password}@127.0.0.1:{port}"
        with (folder / ".git/config").open("a") as config:
            config.write(f'[core]\nhooksPath = tools\n[remote "origin"]\nurl = {remote}/a.git\n')
    return folder
