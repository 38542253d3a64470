"""Puts a streamed reply together, from servers that all stream a little differently."""

import json
from collections.abc import Mapping
from typing import Any

from harness.models.model import Said, ToolCall
from vats.errors import Failed

MAX_REPLY_CHARS = 1_000_000
MAX_CALLS = 64


class Assembler:
    def __init__(self) -> None:
        self._said = Said()
        self._pieces: list[str] = []
        self._open: dict[object, ToolCall] = {}  # The latest call at each index.
        self._size = 0

    @property
    def has_begun(self) -> bool:
        return bool(self._pieces)

    def add(self, chunk: Mapping[str, Any]) -> str:
        """Gives the chunk's text."""
        usage = chunk.get("usage") or {}
        self._said.usage |= {name: n for name, n in usage.items() if isinstance(n, int)}
        choice = (chunk.get("choices") or [{}])[0]
        self._said.finish = choice.get("finish_reason") or self._said.finish
        delta = choice.get("delta") or {}
        for fragment in delta.get("tool_calls") or []:
            self._add_call(fragment)
        text: str = delta.get("content") or ""
        self._pieces.append(text)
        self._count(text + " ")  # So that endless empty chunks end too.
        return text

    def said(self) -> Said:
        if not self._said.finish:
            raise Failed("the model's reply broke off before its end, so nothing in it was run")
        # JSON can carry half of a surrogate pair, in one chunk or in all.
        text = "".join(self._pieces).encode("utf-16", "surrogatepass")
        self._said.text = text.decode("utf-16", "replace")
        return self._said

    def _add_call(self, fragment: Mapping[str, Any]) -> None:
        function = fragment.get("function") or {}
        id_, name = fragment.get("id") or "", function.get("name") or ""
        arguments = function.get("arguments") or ""
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments)
        call = self._open.get(fragment.get("index"))
        # Some servers give every call index 0, and some of those give no ids either.
        if call is None or (id_ and call.id and id_ != call.id) or (name and _is_whole(call)):
            call = self._open[fragment.get("index")] = ToolCall()
            self._said.calls.append(call)
        call.id, call.name = call.id or id_, call.name or name
        call.arguments += arguments
        self._count(arguments)

    def _count(self, text: str) -> None:
        self._size += len(text)
        if self._size > MAX_REPLY_CHARS or len(self._said.calls) > MAX_CALLS:
            raise Failed(
                f"the model's reply passed {MAX_REPLY_CHARS:,} characters or {MAX_CALLS} calls"
            )


def _is_whole(call: ToolCall) -> bool:
    if not call.name or not call.arguments.rstrip().endswith("}"):
        return False
    try:
        json.loads(call.arguments)
    except (ValueError, RecursionError):
        return False
    return True
