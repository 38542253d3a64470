"""One turn: the model writes tenants, or calls tools, and hears what came of it."""

import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

import trio

from harness import prompt
from harness.code_blocks import find_code
from harness.events import Emit, Event, Output, Reply, Text
from harness.messages import Lent, Message
from harness.models.model import Model, Said, ToolCall
from harness.results import loans_of
from harness.tenants.family import Tenants
from harness.tenants.terms import Terms
from harness.toolbox import Toolbox, arguments_of
from vats import holder
from vats.errors import CallError, Failed
from vats.holder import Held
from vats.keys.redact import redact_all, without
from vats.keys.webkey import Webkey
from vats.receipts import Receipt
from vats.rpc.connections import Connection
from vats.rpc.dialer import Dialer


@dataclass
class _Borrowed:
    key: Webkey
    connection: Connection  # `held` lasts as long as this.
    held: Held
    shown: prompt.Shown
    tag: str  # Marks this turn's calls in the ledger.
    since: int


class Turn:
    def __init__(
        self,
        model: Model,
        tenants: Tenants,
        dialer: Dialer,
        emit: Emit,
        options: Mapping[str, Any],
        terms: Terms,
        tools: bool = False,
    ) -> None:
        self._terms, self._wants_tools = terms, tools
        self._toolbox: Toolbox | None = None
        self._model, self._tenants, self._dialer, self._emit = model, tenants, dialer, emit
        self._options, self._going = options, trio.CancelScope()
        self._things: dict[str, _Borrowed] = {}
        self._gone: dict[str, str] = {}
        self._receipt = Receipt()
        self._usage = Counter[str]()
        self._for_model: list[dict[str, Any]] = []
        self._transcript: list[dict[str, str]] = []  # The turn's own messages, as plain text.

    async def take(self, messages: Sequence[Message], steps: int) -> Reply:
        await self._borrow_all(messages)
        if self._wants_tools:
            if self._model.is_small:
                raise Failed("the embedded model takes no tools; use code mode")
            described = {name: thing.shown.description for name, thing in self._things.items()}
            self._toolbox = Toolbox(described, self._emit, self._terms.results)
        self._open_with(messages)
        try:
            with self._going:
                return self._reply(*await self._step_until_done(steps))
        except CallError:
            if self._transcript:  # Things may have been done, and the receipt is still owed.
                self._emit(self._reply("", "error"))
            raise
        await self._read_record()
        self._note("assistant", prompt.STOPPED)
        return self._reply("", "stopped")

    def stop(self) -> None:
        self._going.cancel()

    def _reply(self, text: str, finish: str) -> Reply:
        return Reply(text, finish, self._transcript, self._receipt.as_json(), dict(self._usage))

    async def _step_until_done(self, steps: int) -> tuple[str, str]:
        for _ in range(steps):
            said = await self._ask_model()
            self._usage.update(said.usage)
            if not await self._act_on(said):
                return said.text, "length" if said.finish == "length" else "stop"
        return said.text, "steps"

    async def _ask_model(self) -> Said:
        heard: list[str] = []

        def hear(text: str) -> None:
            heard.append(text)
            self._emit(Text(text))

        async def record(request: Mapping[str, Any]) -> None:
            await self._terms.record("request", request, self._held())

        messages = redact_all(self._for_model)
        tools = self._toolbox.offered() if self._toolbox else [prompt.RUN_CODE_TOOL]
        try:
            said = await self._model.reply(messages, tools, hear, self._options, record)
        except (CallError, trio.Cancelled) as error:
            why = str(error) if isinstance(error, CallError) else "stopped"
            with trio.move_on_after(2, shield=True), suppress(CallError):
                await self._terms.record(
                    "answer", {"text": "".join(heard), "error": why}, self._held()
                )
            raise
        await self._terms.record("answer", asdict(said), self._held())
        return said

    def _held(self) -> dict[str, Held]:
        return {name: thing.held for name, thing in self._things.items()}

    async def _borrow_all(self, messages: Sequence[Message]) -> None:
        latest = {thing.name: thing for message in messages for thing in message.things}
        last_said = next((each for each in reversed(messages) if each.role == "user"), messages[-1])
        for thing in latest.values():
            try:
                self._things[thing.name] = await self._borrow(thing)
            except CallError as error:
                if thing in last_said.things:
                    raise
                # A loan from earlier has ended, and the conversation goes on without it.
                self._gone[thing.name] = str(error)
                self._receipt.unreadable.append(f"{thing.name}: {error}")

    async def _borrow(self, thing: Lent) -> _Borrowed:
        connection = await self._dialer.connect(thing.key.socket)
        held, description = await holder.restore(self._dialer, thing.key)
        tag, since = secrets.token_hex(8), 0
        if description.governed:
            held, since = await held.tagged(tag)
        else:
            self._receipt.unreadable.append(f"{thing.name}, which has no governor")
        shown = prompt.Shown(description, thing.about)
        return _Borrowed(thing.key, connection, held, shown, tag, since)

    async def _restore_if_lost(self, thing: _Borrowed) -> None:
        """Its vat may have restarted. If it is still away, the next call says so."""
        if thing.connection.closed.is_set():
            with suppress(CallError):
                connection = await self._dialer.connect(thing.key.socket)
                held, description = await holder.restore(self._dialer, thing.key)
                thing.held = (await held.tagged(thing.tag))[0] if description.governed else held
                thing.connection = connection

    def _open_with(self, messages: Sequence[Message]) -> None:
        shown = {name: thing.shown for name, thing in self._things.items()}
        # Many chat templates take one system message, and only at the start.
        system = [prompt.system_prompt(shown, self._gone, may_schedule=bool(self._terms.schedule))]
        system = [prompt.tools_prompt(shown, self._gone)] if self._toolbox else system
        system += [message.content for message in messages if message.role == "system"]
        said = [("system", "\n\n".join(system))]
        said += prompt.worked_examples() if self._model.is_small and shown else []
        said += [(each.role, each.content) for each in messages if each.role != "system"]
        tokens = [thing.key.token for message in messages for thing in message.things]
        # Many also insist that roles alternate, as they do not after a turn that failed.
        self._for_model = [
            {"role": role, "content": without(tokens, "\n\n".join(text for _, text in run))}
            for role, run in groupby(said, key=itemgetter(0))
        ]

    async def _act_on(self, said: Said) -> bool:
        """False if the model asked for nothing, which ends the turn."""
        found = find_code("" if self._toolbox else said.text, self._things)
        if said.finish == "length" and (said.calls or found.unclosed):
            self._note("assistant", said.text or "(cut off)")
            self._note("user", prompt.CUT_OFF)
        elif said.calls:
            await self._answer_calls(said)
        else:
            self._note("assistant", said.text)
            if not found.code:
                return False
            self._note("user", await self._run(found.code))
        return True

    async def _answer_calls(self, said: Said) -> None:
        requests: list[dict[str, Any]] = []
        self._for_model.append({"role": "assistant", "content": said.text, "tool_calls": requests})
        for number, call in enumerate(said.calls):
            id_ = call.id or f"call_{secrets.token_hex(4)}"
            if any(request["id"] == id_ for request in requests):
                id_ = f"{id_}_{number}"
            # Servers parse the arguments that they are sent back, so broken ones must not go.
            function = {
                "name": call.name,
                "arguments": call.arguments if arguments_of(call) else "{}",
            }
            requests.append({"id": id_, "type": "function", "function": function})
            act, report = await self._answer(call)
            self._for_model.append({"role": "tool", "tool_call_id": id_, "content": report})
            opening = said.text if number == 0 else ""
            self._transcript += [
                {"role": "assistant", "content": f"{opening}\n{act}".lstrip()},
                {"role": "user", "content": report},
            ]

    async def _answer(self, call: ToolCall) -> tuple[str, str]:
        """What the model did and what it is told, as a later turn will read them."""
        if self._toolbox is None:
            code = _code_of(call)
            report = prompt.BAD_CALL if code is None else await self._run(code)
            return f"```python\n{code or ''}\n```", report
        for thing in self._things.values():
            await self._restore_if_lost(thing)
        report = await self._toolbox.use(call, self._held())
        await self._read_record()
        return f"(I called {call.name} with {call.arguments or '{}'}.)", report

    def _note(self, role: str, content: str) -> None:
        self._for_model.append({"role": role, "content": content})
        self._transcript.append({"role": role, "content": content})

    async def _run(self, code: str) -> str:
        printed: list[str] = []

        def emit(event: Event) -> None:
            if isinstance(event, Output):
                printed.append(event.text)
            self._emit(event)

        for thing in self._things.values():
            await self._restore_if_lost(thing)
        ending = await self._tenants.run(code, self._held(), emit, self._terms)
        await self._read_record()
        results, loans = self._terms.results, loans_of(self._held().values())
        return prompt.report("".join(printed), ending, results.of_tenant(loans) if results else str)

    async def _read_record(self) -> None:
        for name, thing in self._things.items():
            await self._restore_if_lost(thing)
            if (governor := thing.held.governor) is None:
                continue
            try:
                async for page in holder.record(governor, thing.since, thing.tag):
                    thing.since = page[-1].seq
                    for call in page:
                        self._receipt.add(call, name)
            except CallError as error:
                why = f"the last calls on {name} ({error}); `fence ledger` has them"
                if why not in self._receipt.unreadable:
                    self._receipt.unreadable.append(why)


def _code_of(call: ToolCall) -> str | None:
    match call.name, arguments_of(call):
        case "run_code", {"code": str(code)}:
            return code.encode(errors="replace").decode()
    return None
