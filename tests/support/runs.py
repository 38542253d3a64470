"""`fence exec`, as its owner would type it in a project's folder."""

import subprocess

from support.warm import FENCE

GIT = ["git", "-c", "user.name=Owner", "-c", "user.email=owner@example.com"]


def repository(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*GIT, *words], cwd=folder, check=True)
    return folder


def run(world, folder, *args, status=0, stdin="", env=None):
    done = subprocess.run(
        [*world.inside, FENCE, "exec", *map(str, args)],
        cwd=folder,
        input=stdin,
        env=world.env | (env or {}),
        capture_output=True,
        text=True,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, (done.stdout, done.stderr)
    return done


def shell(world, folder, script, *flags, **options):
    return run(world, folder, *flags, "sh", "-ec", script, **options)


def open_tasks(world):
    return [task["name"] for task in world.json("task", "list", "--json") if task["open"]]
