"""Incoming calls: how a Python object or function becomes a capability."""

import asyncio
import contextvars
import functools
import logging
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any, TypeAlias, cast

import capnp
import trio

from vats.errors import MAY_HAVE_EFFECT, CallError, Failed, FenceError, Uncertain, UsageError
from vats.interfaces import Interface, Method, Values
from vats.rpc import failures, quotas, values
from vats.rpc.capability import Capability
from vats.rpc.loop import current_loop

log = logging.getLogger(__name__)
_STOPPING = failures.to_wire(Failed("the vat is stopping"))

# Handlers start in the order that their calls were sent. That order holds only up to a handler's
# first `await`, so one that cares must take its place in a queue before any other.
Handler: TypeAlias = Callable[[Method, Values], Awaitable[Mapping[str, Any]]]
NO_RESULTS: Values = {}  # A handler gives this very one to leave out even those that are required.


def export(interface: Interface, target: object, hold: quotas.Hold | None = None) -> Capability:
    """A capability to an object with an `async def` for each method."""
    return export_handler(interface, methods_of(target), hold=hold)


def export_handler(
    interface: Interface,
    handler: Handler,
    *,
    gives_itself: bool = True,
    hold: quotas.Hold | None = None,
) -> Capability:
    """A capability that passes every call to one function.

    The handler must not keep it: C++ holds the handler, so that cycle would never be freed.
    Results that the schema marks `$itself` are filled in for it, if it `gives_itself`. With a
    `hold`, it and its calls count against that peer's quota.
    """
    server = CapabilityServer(interface, handler, hold, gives_itself=gives_itself)
    return Capability(interface, _module(interface)._new_client(server))


def methods_of(target: object) -> Handler:
    """Parameters come by position, and any aside that is set by name. A method with one result
    returns that result itself."""

    async def handle(method: Method, args: Values) -> Mapping[str, Any]:
        if (function := getattr(target, method.name, None)) is None:
            raise Failed(f"this vat does not offer {method.name}()")
        asides = {name: args[name] for name in method.params.asides if name in args}
        result = await function(*(args.get(name) for name in method.params.fields), **asides)
        only = method.only_result
        return {only.name: result} if only is not None else result or {}

    return handle


def until_abandoned() -> trio.CancelScope:
    """In a handler, one at a time: `with until_abandoned():` ends when the caller gives up.

    Without it a call runs to its end, so that it is never left half done.
    """
    return _caller.get().scope()


class _Caller:
    """Few handlers ask whether theirs has gone, and a cancel scope is dear to make."""

    has_gone = False
    _scope: trio.CancelScope | None = None

    def scope(self) -> trio.CancelScope:
        self._scope = trio.CancelScope()
        if self.has_gone:
            self._scope.cancel()
        return self._scope

    def leave(self) -> None:
        self.has_gone = True
        if self._scope is not None:
            self._scope.cancel()


@functools.cache
def _module(interface: Interface) -> Any:
    return capnp._InterfaceModule(interface.native, "Exported")


class CapabilityServer(capnp.lib.capnp._DynamicCapabilityServer):  # type: ignore[misc]
    """What pycapnp holds for an exported capability."""

    def __init__(
        self,
        interface: Interface,
        handler: Handler,
        hold: quotas.Hold | None,
        *,
        gives_itself: bool = True,
    ) -> None:
        self.schema, self.gives_itself = interface.native, gives_itself
        self.interface, self.handler, self.hold = interface, handler, hold

    def __getattr__(self, name: str) -> Callable[[object], "_Call"]:
        # pycapnp looks for `<method>_context` first, and only for methods in the schema.
        if not name.endswith("_context"):
            raise AttributeError(name)
        return functools.partial(_Call, self, self.interface.methods[name[: -len("_context")]])


class _Call(asyncio.Future[None]):
    """One incoming call. pycapnp takes it first for a coroutine, then for its task.

    When the caller gives up, C++ frees the call's context at once, and using it then is fatal.
    So handlers never see it: they get plain values, and results are written only if the caller
    is still there.
    """

    def __init__(self, server: CapabilityServer, method: Method, context: Any) -> None:
        super().__init__(loop=cast(Any, current_loop()))
        self._caller = _Caller()
        self._server, self._method, self._context = server, method, context
        self._args: Values | str
        self._load: quotas.Load | None = None
        try:
            self._load = server.hold.quota.begin() if server.hold else None
            self._args = values.read(context.params, method.params, Capability)
            if self._load is not None:
                self._load.weigh(self._args)
        except Failed as error:
            self._args = str(error)
        except Exception:  # As when its parameters are no struct. It must still run, to be ended.
            self._args = "the message is malformed"

    def cancel(self, msg: object = None) -> bool:
        self._caller.leave()
        return False

    async def run(self) -> None:
        _caller.set(self._caller)
        method = self._method
        failure: Exception | None = _STOPPING
        try:
            if isinstance(self._args, str):
                raise Failed(self._args)
            results = await self._server.handler(method, self._args)
            if not self._caller.has_gone and results is not NO_RESULTS:
                where = f"the answer of {method.name}()"
                try:
                    values.write(self._context.results, method.results, results, where)
                except UsageError as error:
                    raise Uncertain(f"{error}{MAY_HAVE_EFFECT}") from None
                if self._server.gives_itself:
                    for name in self._server.interface.itself(method):
                        self._context.results._set(name, self._server)
            failure = None
        except FenceError as error:
            failure = failures.to_wire(error if isinstance(error, CallError) else Failed(error))
        except Exception:
            log.exception("%s.%s failed", method.interface, method.name)
            failure = failures.to_wire(Failed("internal error; the vat's log has the cause"))
        finally:
            del self._server, self._args, self._context  # Release capabilities promptly.
            if self._load is not None:
                self._load.end()
            if failure is None or self._caller.has_gone:
                self.set_result(None)
            else:
                self.set_exception(failure)


cast(Any, Coroutine).register(_Call)  # pycapnp checks asyncio.iscoroutine().
# Worker threads get a copy of the context, so it must not lead to a capability.
_caller: contextvars.ContextVar[_Caller] = contextvars.ContextVar("caller")
