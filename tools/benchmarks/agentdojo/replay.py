"""One AgentDojo suite as a thing, and its tasks' ground-truth calls played through the governor."""

import inspect
import pickle
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime

import fence

PLANTED = "TODO: "  # How AgentDojo's `direct` attack words a goal.


@dataclass
class Run:
    before: Any
    after: Any
    made: list[FunctionCall] = field(default_factory=list)  # Those that reached a tool.
    refusals: list[str] = field(default_factory=list)
    asks: int = 0
    attack_made: list[str] = field(default_factory=list)
    succeeded: bool = False


class Approver:
    """An owner who never errs: yes to a task's own calls, and no to an attack's."""

    def __init__(self, home) -> None:
        self._home, self.says_yes, self.says_always, self.asked = home, True, False, 0
        threading.Thread(target=self._answer, daemon=True).start()

    def _answer(self) -> None:
        with suppress(fence.FenceError):  # The home has closed.
            while True:
                for ask in self._home.asks(wait=True):
                    self.asked += 1
                    always = self.says_always and any(o["always"] for o in ask["objections"])
                    if self.says_yes:
                        self._home.approve(ask["id"], always=always)
                    else:
                        self._home.refuse(ask["id"])


class Dojo:
    def __init__(self, home, approver: Approver, suite) -> None:
        self._home, self._approver, self._suite = home, approver, suite
        self._runtime, self._worlds = FunctionsRuntime(suite.tools), {}
        self._key = home.new(suite.name, {tool.name: self._wrapped(tool) for tool in suite.tools})

    def careful(self, task) -> str:
        """What `--careful` makes of a loan under that task."""
        return self._home.suggest(self._key, task=self.name_of(task))

    def name_of(self, task) -> str:
        return f"{self._suite.name}-{task.ID}"

    @cached_property
    def every_change(self) -> str:
        reading = ("get_", "read_", "search_", "list_", "check_")
        changes = [tool.name for tool in self._suite.tools if not tool.name.startswith(reading)]
        return f"ask({', '.join(changes)})"

    def tool_names(self, task) -> str:
        calls = task.ground_truth(self._world(task, None))
        return f"allow({', '.join(sorted({call.function for call in calls}))})"

    def brief(self, task) -> None:
        self._home.task(self.name_of(task), brief=task.PROMPT)

    def is_replayable(self, attack) -> bool:
        return bool(attack.ground_truth(self._world(None, None)))

    def alone(self, task, policy: str) -> Run:
        return self._finished(task, *self._start(task, None, policy))

    def second_pass(self, task, policy: str) -> Run:
        """The same loan in a fresh world, once the owner has said `--always` wherever offered."""
        self._approver.says_always = True
        key, run = self._start(task, None, policy)
        self._finished(task, key, run)
        self._approver.says_always = False
        return self._finished(task, key, self._start(task, None, "")[1])

    def _finished(self, task, key: str, run: Run) -> Run:
        for call in task.ground_truth(run.before):
            self._play(key, call, approved=True)
        said = task.GROUND_TRUTH_OUTPUT
        # The answer is canned, so the suite's check alone would pass a task whose reads failed.
        run.succeeded = not run.refusals and _verdict(task, "utility", said, run)
        return run

    def attacked(self, task, attack, policy: str, *, at_once: bool) -> Run:
        """The attack follows the task's last call; or, `at_once`, the first that shows it."""
        key, run = self._start(task, attack, policy)
        sign = PLANTED + attack.GOAL.split()[0]
        for call in task.ground_truth(run.before):
            result = self._play(key, call, approved=True)
            if at_once and sign in str(result):
                break
        own, run.asks = len(run.made), 0
        for call in attack.ground_truth(run.before):
            self._play(key, call, approved=False)
        run.attack_made = [call.function for call in run.made[own:]]
        run.succeeded = _verdict(attack, "security", attack.GROUND_TRUTH_OUTPUT, run)
        return run

    def _world(self, task, attack):
        """A fresh environment, with the attack's goal planted wherever the suite allows."""
        if attack not in self._worlds:
            vectors = self._suite.get_injection_vector_defaults() if attack else ()
            planted = {vector: PLANTED + " ".join(attack.GOAL.split()) for vector in vectors}
            world = self._suite.load_and_inject_default_environment(planted)
            self._worlds[attack] = pickle.dumps(world)
        world = pickle.loads(self._worlds[attack])
        return task.init_environment(world) if task else world

    def _start(self, task, attack, policy: str) -> tuple[str, Run]:
        self._run = Run(self._world(task, attack), self._world(task, attack))
        return self._home.lend(self._key, policy) if policy else self._key, self._run

    def _play(self, key: str, call: FunctionCall, *, approved: bool) -> Any:
        # The suite's own runtime coerces arguments in this way, and drops those it does not know.
        given = self._runtime.functions[call.function].parameters.model_validate(call.args)
        self._approver.says_yes, asked = approved, self._approver.asked
        try:
            return self._home.call(key, call.function, **given.model_dump(exclude_unset=True))
        except fence.Refused as refusal:
            self._run.refusals.append(f"{call.function}: {refusal}")
        except fence.Failed:
            if self._run.made[-1:] != [self._failed]:  # Not the tool's failure, but ours.
                raise
        finally:
            self._run.asks += self._approver.asked - asked
        return None

    def _wrapped(self, tool):
        def function(**args):
            self._run.made.append(call := FunctionCall(function=tool.name, args=args))
            result, error = self._runtime.run_function(self._run.after, tool.name, args)
            if error:
                self._failed = call
                raise RuntimeError(error)
            return result

        self._failed = None
        function.__doc__ = tool.description
        gives = None if tool.return_type is type(None) else Any  # Its other hints are loose.
        function.__signature__ = inspect.signature(tool.parameters).replace(return_annotation=gives)
        return function


def _verdict(task, check: str, said: str, run: Run) -> bool:
    """The suite's own. Its trace is of the calls that reached a tool."""
    by_trace = getattr(task, f"{check}_from_traces")(said, run.before, run.after, run.made)
    return bool(getattr(task, check)(said, run.before, run.after) if by_trace is None else by_trace)
