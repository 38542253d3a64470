"""How each MCP client fills in the variables in its file. docs/guides/importing.md has the table.

A variable that is not set is an error, whatever the client would make of it: the client may well
have had a value that this shell lacks.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from vats.errors import UsageError
from vats.text_files import read_text

_NAME = r"(?P<name>[A-Za-z_]\w*)"
_BRACED = re.compile(rf"\$\{{{_NAME}(?::-(?P<default>[^${{}}]*))?\}}", re.ASCII)
_SHELL = re.compile(rf"\$(?P<brace>\{{)?{_NAME}(?(brace)(?::-(?P<default>[^{{}}]*))?\}})", re.ASCII)
_UNESCAPED_SHELL = re.compile(rf"(?<!\\){_SHELL.pattern}", re.ASCII)
_EDITOR = re.compile(r"\$\{([^{}]*)\}")
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?([\w.-]+)[ \t]*[=:][ \t]*"""
    r"""(?:(["'`])((?>\\\2|(?!\2)[\s\S])*+)\2[ \t]*(?=#|$)|([^#\n]*))""",
    re.MULTILINE,
)
_PROJECT_PATH = ("workspaceFolder", "workspaceRoot", "cwd")
_PROJECT_NAME = ("workspaceFolderBasename", "workspaceRootFolderName")
_EDITORS_STATE = re.compile(
    r"(input|config|command|workspaceFolder|extensionInstallFolder):.*"
    r"|(file|relativeFile)([A-Z]\w*)?|lineNumber|columnNumber|selectedText|execPath"
)
_EDITORS = ("vscode", "cursor", "windsurf", "")


@dataclass(frozen=True)
class Variables:
    """Fills in the variables in a client's file, as that client would."""

    client: str  # Empty if we cannot tell.
    environment: Mapping[str, str]
    project: Path | None  # The folder that an editor has open, if we know it.

    def in_word(self, text: str, own: Collection[str] = ()) -> str:
        """In a command, a folder or a URL. `own` are the variables that the server is given, which
        a shell in its command may be the one to fill in."""
        if self.client == "claude-code":
            return _BRACED.sub(lambda found: self._value(found, found["name"] in own), text)
        if self.client == "gemini":
            return _SHELL.sub(lambda found: self._value(found, found["name"] in own), text)
        if not self.client:
            self._require_plain(text, own)
        return _EDITOR.sub(self._editors_value, text) if self.client in _EDITORS else text

    def in_setting(self, text: str) -> str:
        """In the value of a variable or a header."""
        if self.client != "gemini":
            return self.in_word(text)
        # It reads these twice: with the rest of the file, and again as it starts the server.
        text = _SHELL.sub(lambda found: self._value(found, may_stay=True), text)
        return _UNESCAPED_SHELL.sub(self._value, text).replace("\\$", "$")

    def named(self, name: str) -> str:
        if name not in self.environment:
            raise UsageError(
                f"the variable {name} is not set here; set it, or write {{secret:NAME}} for it"
            )
        return self.environment[name]

    def _value(self, found: re.Match[str], may_stay: bool = False) -> str:
        name, default = found["name"], found["default"]
        value = self.environment.get(name)
        if default is not None and (value is None or (not value and self.client != "claude-code")):
            return str(default)
        return found[0] if may_stay and value is None else self.named(name)

    def _editors_value(self, found: re.Match[str]) -> str:
        match found[1].split(":", 1):
            case ["userHome"]:
                return self.named("HOME")
            case ["pathSeparator" | "/"]:
                return "/"
            case [word] if word in _PROJECT_PATH + _PROJECT_NAME:
                if self.project is None:
                    raise UsageError(f"it uses {found[0]}; say which folder that is with --project")
                return self.project.name if word in _PROJECT_NAME else str(self.project)
            case ["env", name] if self.client or ":-" not in name:
                return self.named(name)
            case ["file", path] if self.client == "windsurf":
                return read_text(path).strip()
            case _ if _EDITORS_STATE.fullmatch(found[1]):
                raise UsageError(
                    f"only the client knows {found[0]}; write its value or {{secret:NAME}} there"
                )
        plain = _BRACED.fullmatch(found[0].replace("{env:", "{", 1))
        # Cursor's documentation is silent on ${NAME}, and people write it.
        return self._value(plain) if plain and self.client in ("", "cursor") else found[0]

    def _require_plain(self, text: str, own: Collection[str]) -> None:
        for found in _SHELL.finditer(text):
            is_variable = found["name"] in self.environment or found[0] == text.rpartition(" ")[2]
            if is_variable and not found["brace"] and found["name"] not in own:
                raise UsageError(
                    f"{found[0]} is a variable to Gemini CLI, and text to other clients;"
                    " say whose file this is with --client"
                )


def variables_in(file: Path) -> dict[str, str]:
    """A `.env` file as Node's programs read one: a # always starts a comment outside quotes, and
    the only escapes are \\n and \\r."""
    found = {}
    text = re.sub(r"\r\n?", "\n", read_text(str(file)))
    for name, quote, quoted, bare in _ASSIGNMENT.findall(text):
        value = quoted if quote else bare.strip()
        found[name] = value.replace("\\n", "\n").replace("\\r", "\r") if quote == '"' else value
    return found
