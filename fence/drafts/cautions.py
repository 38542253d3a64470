"""Changes that an owner has to see before they go in. docs/guides/drafts.md lists them.

This is about what runs with no command given: on entering the folder, opening it or using git.
Code that the owner chooses to run, such as a Makefile or a test, is not pointed out.
"""

import os
import posixpath
import re
import stat
from collections.abc import Callable, Collection
from dataclasses import replace

from fence.drafts.changes import SUBMODULE_MODE, FileChange
from vats.rules.scopes import folded

# Names of files or folders, at any depth and in lower case.
_RUN_BY = {
    "git runs it as a hook": r"""
        \.husky | \.huskyrc.* | husky\.config\..* | \.?git-?hooks | \.hooks
        | \.pre-commit-.*\.ya?ml | \.?prek\.toml | \.?lefthook.* | \.lintstagedrc.*
        | lint-staged\.config\..* | \.overcommit\.yml | \.?simple-git-hooks\..*""",
    "it tells git what to run or fetch": r"""
        \.gitattributes | \.gitmodules | \.gitconfig | \.lfsconfig | gitmod~\d | gitatt~\d""",
    "another version control system takes settings from it": r"\.hg | \.jj | \.sl | \.svn",
    "a shell may run it on entering the folder": r"""
        \.envrc.* | \.direnv | \.env | \.autoenv.* | \.?mise(\..*)?\.toml | \.?mise
        | \.?mise-tasks | \.rtx\.toml | \.tool-versions | \.rvmrc | devbox\.json
        | devenv\.(nix|yaml) | flake\.nix | shell\.nix | \.(bash|zsh)rc | \.(bash_|z)?profile
        | \.zshenv | \.ripgreprc""",
    "an editor may run it on opening the folder": r"""
        \.vscode | .*\.code-workspace | \.idea | \.run | \.zed | \.fleet | \.helix | \.exrc
        | \.l?vimrc | \.nvim\.lua | \.nvimrc | \.lazy\.lua | \.dir-locals(-2)?\.el
        | .*\.sublime-project | \.devcontainer | \.devcontainer\.json | \.gitpod\.yml""",
    "an agent takes its settings, tools or orders from it": r"""
        \.claude | \.claude\.json | \.claude-plugin | \.codex | \.gemini | \.agents | \.cursor.*
        | \.kiro | \.windsurf.* | \.continue | \.roo.* | \.cline.* | \.aider\.conf\.yml
        | \.opencode | \.amazonq | opencode\.jsonc? | \.?mcp\.json
        | (claude|agents|gemini)(\.local|\.override)?\.md | copilot-instructions\.md""",
    "a tool runs it, or what it names, whenever it starts here": r"""
        \.npmrc | \.yarnrc(\.yml)? | \.yarn | \.pnpmfile\.[cm]js | \.cargo
        | rust-toolchain(\.toml)? | (site|user)customize\.py | \.gdbinit | \.lldbinit | \.pdbrc
        | \.rprofile | \.irbrc""",
    "it runs, with your secrets, once it is pushed": r"""
        \.github/(workflows|actions|hooks) | \.gitlab-ci\.yml | \.circleci""",
}
_PATTERNS = {why: re.compile(rf"(?x)(^|/)({names})([:/]|$)") for why, names in _RUN_BY.items()}
_MOST_LINKS = 40

ReadLink = Callable[[str], str | None]  # The target, if that path is a link.


def with_cautions(
    change: FileChange, trees: Collection[ReadLink], also: Collection[str] = ()
) -> FileChange:
    """`trees` are those in which a link may come to stand. `also` are paths that run by themselves
    in this folder alone, with all that is under them."""
    path, old, new = folded(change.path), change.old, change.new
    said = [why for why, pattern in _PATTERNS.items() if pattern.search(path)]
    if any(f"{path}/".startswith(f"{folded(each)}/") for each in also):
        said.append("your git settings, or a link, make it run by itself")
    if new is None:
        return replace(change, cautions=tuple(said))
    if posixpath.basename(path) == "head":
        said.append("it could make its folder a bare repository, whose settings git would obey")
    if new.is_link:
        target = os.fsdecode(new.read())
        if any(leads_to(change.path, target, tree) is None for tree in trees):
            said.append("it is a link that leads out of the folder, or into .git")
        elif path.rpartition("/")[2] in (".github", ".config"):
            said.append("it is a link in place of a folder of settings")
    elif new.mode == SUBMODULE_MODE:
        said.append("it points a submodule at another commit")
    elif new.mode & stat.S_IWOTH and not (old and old.mode & stat.S_IWOTH):
        said.append("any user of this machine could change it")
    return replace(change, cautions=tuple(said))


def runs_by_itself(path: str) -> bool:
    return any(pattern.search(folded(path)) for pattern in _PATTERNS.values())


def leads_to(path: str, target: str, read_link: ReadLink) -> str | None:
    """Where a link at `path` ends, or None if that is outside, in `.git`, or cannot be told."""
    reached, ahead = path.split("/")[:-1], [target]
    for _ in range(_MOST_LINKS):
        if (written := ahead.pop()).startswith("/"):
            return None
        names = written.split("/")
        if ".." in names[next((i for i, n in enumerate(names) if n != ".."), len(names)) :]:
            return None  # Where `a/..` is depends on what `a` may become.
        ahead += reversed(names)
        while ahead:
            if (name := ahead.pop()) == "..":
                if not reached:
                    return None
                reached.pop()
            elif folded(name) == ".git":
                return None
            elif name not in ("", "."):
                if (inner := read_link("/".join([*reached, name]))) is not None:
                    ahead.append(inner)
                    break
                reached.append(name)
        else:
            return "/".join(reached)
    return None
