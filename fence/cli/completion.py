"""`fence completion`.

A shell's script sends the line so far to `fence completion SHELL --answer`, on standard input since
a key may be in it. The answer is the words that can follow; with none, the shell offers files.
"""

import os
from collections.abc import Iterator
from typing import Annotated, Literal

import typer
from typer._click import Parameter
from typer._click.shell_completion import _resolve_context, _resolve_incomplete, split_arg_string

from fence import terminal
from fence.cli.main import app_for
from fence.drafts import store
from fence.home import Home, home_path
from vats.text_files import read_text

_SCRIPTS = {
    "bash": r"""
_fence() {
    local word
    COMPREPLY=()
    while IFS=$'\t' read -r word _; do COMPREPLY+=("$word"); done < <(
        printf %s "${COMP_LINE:0:COMP_POINT}" | "$1" completion bash --answer 2>/dev/null)
}
complete -o default -F _fence fence goodfences
""",
    "zsh": r"""
_fence() {
    local -a found
    found=(${(f)"$(print -rn -- "${words[1,CURRENT-1]} $PREFIX" |
        $words[1] completion zsh --answer 2>/dev/null)"})
    found=(${found/$'\t'/:})
    compset -P '*='
    if (( $#found )); then _describe fence found; else _files; fi
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
compdef _fence fence goodfences
""",
    "fish": r"""
function __fence_complete
    set -l words (commandline -opc)
    set -l word (commandline -ct)
    set -l before (string replace -r '[^=]*$' '' -- "$word")
    set -l found (printf '%s ' (string escape -- $words) | string collect |
        read -l line; and printf %s "$line$word" | $words[1] completion fish --answer 2>/dev/null)
    if set -q found[1]
        printf '%s\n' "$before"$found
    else
        __fish_complete_path "$word"
    end
end
complete -c fence -f -a '(__fence_complete)'
complete -c goodfences -f -a '(__fence_complete)'
""",
}


def completion(
    shell: Annotated[Literal["bash", "zsh", "fish"], typer.Argument(metavar="bash|zsh|fish")],
    answer: Annotated[bool, typer.Option("--answer", hidden=True)] = False,
) -> None:
    """Print the script with which a shell completes commands, flags and petnames.

    \b
    Add the line for your shell to its file:
      ~/.bashrc                   eval "$(fence completion bash)"
      ~/.zshrc                    eval "$(fence completion zsh)"
      ~/.config/fish/config.fish  fence completion fish | source
    """
    if not answer:
        terminal.results(_SCRIPTS[shell].strip().splitlines())
        return
    terminal.results(f"{word}\t{about}".strip() for word, about in completions(read_text("-")))


def completions(line: str) -> Iterator[tuple[str, str]]:
    """What can follow, each with its help. In `NAME=KEY`, only what follows the `=`."""
    *before, last = split_arg_string(f"{line}\0")  # The mark keeps an empty last word.
    words = before[1:]
    context = _resolve_context(typer.main.get_command(app_for(words)), {}, "fence", words)
    target, start = _resolve_incomplete(context, words, last.removesuffix("\0"))
    if isinstance(target, Parameter) and _takes_petname(target, context.command_path):
        start = start.rpartition("=")[2]
        names = Home(path).keyring.names() if (path := home_path(os.environ)).exists() else []
        yield from ((name, "") for name in names if name.startswith(start))
    elif isinstance(target, Parameter) and _takes_draft(target, context.command_path):
        names = store.names(Home(path)) if (path := home_path(os.environ)).exists() else []
        yield from ((name, "") for name in names if name.startswith(start))
    else:
        yield from ((each.value, each.help or "") for each in target.shell_complete(context, start))


def _takes_draft(parameter: Parameter, command: str) -> bool:
    if command == "fence exec":
        return "--as" in parameter.opts
    return parameter.metavar == "NAME" and command in ("fence diff", "fence apply", "fence discard")


def _takes_petname(parameter: Parameter, command: str) -> bool:
    """One that is already in the keyring."""
    shown = parameter.metavar or ""
    if shown == "NAME":
        return command in ("fence change", "fence accept")
    return ("KEY" in shown or "PETNAME" in shown) and "--as" not in parameter.opts
