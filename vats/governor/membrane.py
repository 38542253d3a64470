"""The membrane: every capability that a key leads to is wrapped, and so takes the call path.

It works from the schema alone. A capability in a result is wrapped under the same loans. One in
an argument is wrapped in reverse, so that it ends with the key. One that crosses back is wrapped
again, since capabilities have no identity to unwrap them by.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from vats.errors import CallError, Failed
from vats.governor.calls import CallPath
from vats.governor.evaluation import filtered_in_time
from vats.governor.governed_call import Target
from vats.governor.key import VerifiedKey
from vats.interfaces import Interface, Method, Values
from vats.judge.verdicts import NewStates, StateOf
from vats.rpc.capability import Capability
from vats.rpc.dispatch import export_handler, until_abandoned
from vats.rpc.plain import replace_capabilities
from vats.rules.rule import State
from vats.tasks import FifoLock


class Membrane:
    def __init__(self, path: CallPath, require_current: Callable[[VerifiedKey], None]) -> None:
        self._path, self._require_current = path, require_current

    def govern(self, key: VerifiedKey, part: Capability | None = None, size: int = 0) -> Capability:
        """The key's thing, or a part that one of its calls gave out, under the key's loans."""
        interface = key.thing.interface if part is None else part.interface

        def wrap(method: Method, results: Values) -> Values:
            return _wrapped(results, interface, method, partial(self.govern, key))

        target = Target(key, part, wrap, partial(self._reverse, key))
        return export_handler(interface, partial(self._path.make, target), hold=key.hold(size))

    def rehearsal(self, key: VerifiedKey, state_of: StateOf) -> Capability:
        """A stand-in for the key's thing: see `Governor.rehearsal`."""
        return self._stand_in(key, key.thing.interface, Scratch(state_of), FifoLock())

    def _stand_in(
        self, key: VerifiedKey, interface: Interface, states: "Scratch", in_order: FifoLock
    ) -> Capability:
        def wrap(method: Method, _: Values) -> Values:
            if method.yields is None or interface.itself(method):
                return {}
            stand_in = self._stand_in(key, method.yields, states, in_order)
            return dict.fromkeys(method.results.fields, stand_in)

        target = Target(key, None, wrap, partial(self._reverse, key), states, in_order)
        return export_handler(interface, partial(self._path.make, target), hold=key.hold())

    def _reverse(self, key: VerifiedKey, given_to: Method, callback: Capability) -> Capability:
        """Wraps a capability that the borrower hands to that method of the thing."""

        async def call_back(method: Method, args: Values) -> Values:
            self._require_current(key)
            args = filtered_in_time(key.filtering, method.params, args, given_to, method)
            args = replace_capabilities(args, partial(self.govern, key))
            with until_abandoned():
                try:
                    results = await callback.send(method.name, args).wait()
                except CallError as error:
                    raise Failed(str(error)) from None
                self._require_current(key)
                reverse = partial(self._reverse, key, given_to)
                return _wrapped(results, callback.interface, method, reverse)
            return {}

        return export_handler(callback.interface, call_back, hold=key.hold())


@dataclass
class Scratch:
    """The states that a rehearsal has changed, laid over the real ones."""

    real: StateOf
    changed: NewStates = field(default_factory=dict)

    def state(self, id_: str) -> State:
        return self.changed[id_] if id_ in self.changed else self.real(id_)

    def set_states(self, states: NewStates) -> None:
        self.changed |= states


def _wrapped(
    results: Values, interface: Interface, method: Method, wrap: Callable[[Capability], Capability]
) -> Values:
    itself = interface.itself(method)  # Left out, these become the wrapper that was called.
    return {k: replace_capabilities(v, wrap) for k, v in results.items() if k not in itself}
