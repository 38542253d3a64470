"""A declared agent's turn: the same loop, with guards round it, and always an honest end."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from harness import prompt
from harness.agents.brief import Brief, Check, outcome_of
from harness.agents.fallback import fallback_reply
from harness.agents.guards import Outcome
from harness.code_blocks import after_thinking, as_block, find_code
from harness.events import Action, Intervened, Reply, Text
from harness.messages import Message
from harness.models.model import ModelReply, ToolCall
from harness.turn import Turn
from vats.errors import CallError
from vats.interfaces import Values
from vats.views import KEPT

SAME_CALL, SAME_RULE = 2, 4  # Refusals, after which the turn has to close.


class AgentTurn(Turn):
    def __init__(self, brief: Brief, check: Check, *parts: Any) -> None:
        """`parts` are a `Turn`'s."""
        super().__init__(*parts)
        self._brief, self._check = brief, check
        self._calls: list[Outcome] = []
        self._interventions: list[Intervened] = []
        self._refusals = Counter[tuple[str, str]]()
        self._must_close = False

    def _opening(self) -> tuple[str, list[tuple[str, str]]]:
        brief, (system, _) = self._brief, super()._opening()
        parts = [brief.purpose, brief.persona, system.removeprefix(prompt.NEIGHBOR)]
        parts += [
            "\n".join(f"Rule: {each}" for each in brief.prose),
            prompt.today(self._tenants.clock()),
        ]
        examples = [said for each in brief.examples for said in prompt.worked_example(**each)]
        return "\n\n".join(filter(None, parts)), examples or prompt.worked_examples(quoting=False)

    def _open_with(self, messages: Sequence[Message]) -> None:
        super()._open_with(messages)
        if self._model.is_small:  # Or it takes its dates from the examples, which are nearer.
            last = self._for_model[-1]
            last["content"] = f"({prompt.today(self._tenants.clock())})\n{last['content']}"

    def _stream(self, text: str) -> None:
        if "reply" not in self._brief.hooks:
            super()._stream(text)

    def _reply(self, text: str, finish: str) -> Reply:
        if finish == "error":
            text = self._fallback()
        interventions = [vars(each) for each in self._interventions]
        return replace(super()._reply(text, finish), interventions=interventions)

    async def _step_until_done(self, steps: int) -> tuple[str, str]:
        for guard, why in (await self._findings("input"))[:1]:
            await self._intervene("input", guard, "refused the turn", why)
            return self._said(why, is_new=True), "refused"
        for _ in range(steps):
            if not await self._act_on(said := await self._next_step()):
                return await self._ended(said), "length" if said.finish == "length" else "stop"
            if self._must_close:
                return await self._ended(await self._ask_for_words(prompt.CLOSE)), "stop"
        await self._intervene("call", "steps", "closed the turn", f"it took {steps} steps")
        return await self._ended(await self._ask_for_words(prompt.CLOSE)), "steps"

    async def _next_step(self) -> ModelReply:
        """If the model fails, so does the turn; but first it says what had been done."""
        try:
            return await self._ask_model()
        except CallError:
            if self._calls:
                await self._ended(None)
            raise

    async def _act_on(self, said: ModelReply) -> bool:
        """Words that come with a call are said before its outcome, so no guard could pass them."""
        found = find_code("" if self._toolbox else said.text, self._things.held())
        code, is_cut = found.code, said.finish == "length" or (said.may_be_cut and found.unclosed)
        if "reply" not in self._brief.hooks or not (code or said.calls or is_cut):
            return await super()._act_on(said)
        wordless = "" if said.calls or not code else as_block(code)
        if not is_cut:
            return await super()._act_on(replace(said, text=wordless))
        at = len(self._transcript)
        try:  # The model is shown where it was cut off, and the user is not.
            return await super()._act_on(said)
        finally:
            for noted in self._transcript[at : at + 1]:
                noted["content"] = wordless or "(cut off)"

    async def _answer(self, call: ToolCall) -> tuple[str, str]:
        if self._must_close:  # It came in the same reply as the call that closed the turn.
            return f"(I called {call.name}.)", "It was not run, since the turn has to close."
        return await super()._answer(call)

    async def _read_record(self) -> None:
        seen = len(self._calls)
        self._calls += [outcome_of(call, name) for name, call in await self._things.read_record()]
        refusals = (each.answer for each in self._calls[seen:] if each.status == "refused")
        for guard, why in dict.fromkeys((r.get("guard", ""), r.get("error", "")) for r in refusals):
            self._tell(Intervened("call", guard, "refused the call", why))

    async def _after(self, act: str, failure: Values | None) -> tuple[Values | None, str]:
        seen, notes = len(self._calls), ""
        await self._read_record()
        for guard, why in await self._findings("outcome", seen=seen):
            await self._intervene("outcome", guard, "told the model", why)
            notes += f"\nNote: {why}"
        if failure is not None and (rule := failure.get("guard")) and rule != KEPT:
            self._refusals.update([same := (rule, " ".join(act.split())), (rule, "")])
            if self._refusals[same] >= SAME_CALL or self._refusals[rule, ""] >= SAME_RULE:
                await self._intervene("call", rule, "closed the turn", "it kept being refused")
                self._must_close, failure = True, failure | {"mustCloseTurn": True}
        return failure, notes

    async def _ended(self, said: ModelReply | None) -> str:
        """The model's answer; or its second; or else the fallback reply."""
        for last_try in (False, True):
            if not (findings := await self._objections(said)):
                assert said is not None
                guarded = "reply" in self._brief.hooks
                return self._said(_words(said) if guarded else said.text, is_new=guarded)
            action: Action = "sent the closure" if last_try or said is None else "asked again"
            for guard, why in findings:
                await self._intervene("reply", guard, action, why)
            if last_try or said is None:
                break
            self._for_model.append(replace(said, calls=[]).message())
            said = await self._ask_for_words(
                prompt.again(dict(findings).values(), self._fallback())
            )
        return self._said(self._fallback(), is_new=True)

    async def _objections(self, said: ModelReply | None) -> list[tuple[str, str]]:
        if said is None:
            return [("answer", "the model failed")]
        if said.calls or (not self._toolbox and find_code(said.text, self._things.held()).code):
            return [("answer", "it has code or a call in it, and no more are run")]
        if not _words(said):
            return [("answer", "it is empty")]
        return await self._findings("reply", _words(said))

    async def _ask_for_words(self, request: str) -> ModelReply | None:
        """With tools off. Nothing in its answer is ever run."""
        if self._for_model[-1]["role"] == "tool":  # Mistral takes no user's message after one.
            self._for_model.append(ModelReply().message())
        if self._for_model[-1]["role"] == "user":
            self._for_model[-1]["content"] += f"\n{request}"
        else:
            self._for_model.append({"role": "user", "content": request})
        try:
            return await self._ask_model(with_tools=False)
        except CallError:
            return None

    def _fallback(self) -> str:
        return fallback_reply(self._calls, is_whole=not self._things.receipt.unreadable)

    def _said(self, text: str, *, is_new: bool) -> str:
        if is_new:
            self._emit(Text(text))
        self._note("assistant", text)
        return text

    async def _findings(self, hook: str, reply: str = "", seen: int = 0) -> list[tuple[str, str]]:
        if hook not in self._brief.hooks:
            return []
        return await self._check(hook, reply, self._calls, seen)

    async def _intervene(self, hook: str, guard: str, action: Action, why: str) -> None:
        intervention = Intervened(hook, guard, action, why)
        await self._record("intervention", {"agent": self._brief.name} | vars(intervention))
        self._tell(intervention)

    def _tell(self, intervention: Intervened) -> None:
        self._interventions.append(intervention)
        self._emit(intervention)


def _words(said: ModelReply) -> str:
    return after_thinking(said.text).strip()
