"""What a CPython worker runs: it closes its jail, waits for one program, runs it and ends.

Only `_close_jail` guards anything, and it is done before the program arrives. The program can
rewrite all the rest, so the host trusts none of it. The host sends this module as compiled code,
so no path of ours is in the worker. Every import here is paid for by every tenant.
"""

import _ast
import builtins
import ctypes
import io
import marshal
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CHANNEL = 0  # A socket. What is written to it is described in `cpython_messages`.
_PROGRAM, _RESULT = "<tenant>", "last expression"
_LANDLOCK_RESTRICT_SELF = 446  # Numbered alike on every machine.
_DEATH_SIGNAL, _SECCOMP, _NO_NEW_PRIVS, _FILTER, _SIGKILL = 1, 22, 38, 2, 9
_LIKE_LISTS = ("range", "deque", "dict_keys", "dict_values", "dict_items")
_TOO_MUCH = "a value is over the size or the depth that can leave the sandbox"
_PRINTED_AT_ONCE = 1 << 16
_LIBRARY = sorted(sys.path, reverse=True)
_from_host = sys.stdin.buffer
_most_bytes = _most_depth = 0  # Of a message, as the host says.


def _close_jail(ruleset: int, bpf: bytes) -> None:
    libc, word = ctypes.CDLL(None, use_errno=True), ctypes.c_ulong
    version_3_for_this_process, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    instructions = ctypes.create_string_buffer(bpf)
    program = (word * 2)(len(bpf) // 8, ctypes.addressof(instructions))
    if (
        libc.capset(version_3_for_this_process, none)
        or libc.prctl(_DEATH_SIGNAL, *map(word, (_SIGKILL, 0, 0, 0)))
        or libc.prctl(_NO_NEW_PRIVS, *map(word, (1, 0, 0, 0)))
        or libc.syscall(*map(word, (_LANDLOCK_RESTRICT_SELF, ruleset, 0)))
        or libc.close(ruleset)
        or libc.prctl(_SECCOMP, word(_FILTER), program, word(0), word(0))
    ):
        raise OSError(os.strerror(ctypes.get_errno()))


class Handle:
    """Stands for something that the host holds. Only its number crosses."""

    _ref: int


def _as_key(key: object) -> object:
    if isinstance(key, tuple):
        return tuple(map(_as_key, key))
    return key if isinstance(key, str | bytes | int | float | Handle | None) else str(key)


def _encoded(whole: object) -> bytes:
    pieces, room = [], _most_bytes

    def put(tag: bytes, data: bytes = b"", size: int = 0) -> None:
        nonlocal room
        room -= 16 + size if tag != b"." else 0
        if room < 0:
            raise TypeError(_TOO_MUCH)
        pieces.append(tag + len(data).to_bytes(4) + data)

    def add(value: "Any", depth: int) -> None:
        if depth > _most_depth:
            raise TypeError(_TOO_MUCH)
        kind = type(value)
        if value is None or kind is bool:
            put({None: b"N", True: b"T", False: b"F"}[value])
        elif isinstance(value, str):
            put(b"s", value.encode(errors="replace"), len(value))
        elif isinstance(value, bytes | bytearray):
            put(b"b", bytes(value), len(value))
        elif isinstance(value, int):
            if value.bit_length() > 4096:
                raise TypeError("a number is too large to leave the sandbox")
            put(b"i", data := value.to_bytes(value.bit_length() // 8 + 1, signed=True), len(data))
        elif isinstance(value, float):
            put(b"f", value.hex().encode())
        elif isinstance(value, Handle):
            put(b"h", value._ref.to_bytes(4))
        elif isinstance(value, dict):
            pairs = dict.items(value)
            add_all(b"d", (each for k, v in pairs for each in (_as_key(k), v)), depth)
        elif isinstance(value, set | frozenset):
            add_all(b"e", map(_as_key, value), depth)
        elif isinstance(value, tuple):
            add_all(b"t", value, depth)
        elif isinstance(value, list) or hasattr(kind, "__next__") or kind.__name__ in _LIKE_LISTS:
            add_all(b"l", value, depth)
        elif hasattr(value, "_value_"):  # An enum's member.
            add(value._value_, depth + 1)
        elif hasattr(kind, "__dataclass_fields__"):
            add({name: getattr(value, name) for name in kind.__dataclass_fields__}, depth)
        elif kind.__module__ == "__main__" and hasattr(value, "__dict__"):
            add(vars(value), depth)
        else:
            add(str(value), depth)

    def add_all(tag: bytes, items: "Any", depth: int) -> None:
        put(tag)
        for item in items:
            add(item, depth + 1)
        put(b".")

    add_all(b"t", whole, 0)
    return b"".join(pieces)


def _write(kind: bytes, data: bytes) -> None:
    left = memoryview(kind + len(data).to_bytes(4) + data)
    while left:
        left = left[os.write(_CHANNEL, left) :]


def _tell(*message: object) -> None:
    data = _encoded(message)
    _output.flush()
    _write(b"m", data)


def _hear() -> "Any":
    return marshal.loads(_from_host.read(int.from_bytes(_from_host.read(4))))


class _Output(io.RawIOBase):
    def writable(self) -> bool:
        return True

    def write(self, data: "Any") -> int:
        for start in range(0, len(data), _PRINTED_AT_ONCE):
            _write(b"p", bytes(data[start : start + _PRINTED_AT_ONCE]))
        return len(data)

    def close(self) -> None:
        """It stays open for the flush before each message."""


_output = io.TextIOWrapper(_Output(), "utf-8", "replace", line_buffering=True)  # type: ignore[type-var]


class Refused(PermissionError):
    """A rule said no. `guard` names the rule, and `correction` says what it wants."""

    success, source, guard, correction, error, failure = False, "governance", "", "", "", None


class Failed(RuntimeError):
    """The thing said no, or could not be reached."""

    success, source, error, failure = False, "world", "", None


def _exception(kind: str, name: str, message: str, failure: "Any") -> BaseException:
    if failure:
        error = (Refused if "guard" in failure else Failed)(message)
        vars(error).update(failure, failure=failure)
        return error
    # A spawned tenant's own `raise Refused` comes under the built-in name, with no failure.
    base = {"PermissionError": Refused, "RuntimeError": Failed}.get(name, getattr(builtins, kind))
    # Not the class itself, which may want other arguments, or put the message in quotes.
    like: Any = type(name, (base,), {"__str__": lambda _: message})
    made: BaseException = like.__new__(like)
    made.args = (message,)
    return made


def ask_host(function: str, *args: object) -> "Any":
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_filename != _PROGRAM:
        frame = frame.f_back
    _tell("call", frame and frame.f_lineno, function, args)
    returned, outcome = _hear()
    if returned:
        return outcome
    raise _exception(*outcome)


def _set_zone(offset: str) -> None:
    """As in +0200. TZ counts the other way, and is for the C library alone."""
    os.putenv("TZ", f"UTC{'-' if offset[0] == '+' else '+'}{offset[1:3]}:{offset[3:5]}")
    time.tzset()


def _stop_clock(now: float, offset: str) -> None:
    import datetime

    class Stopped(datetime.datetime):
        @classmethod
        def now(cls, tz: "Any" = None) -> "Any":
            return cls.fromtimestamp(now, tz)

        @classmethod
        def utcnow(cls) -> "Any":
            return cls.now(datetime.UTC).replace(tzinfo=None)

    _set_zone(offset)
    Stopped.__name__ = "datetime.datetime"
    local, utc, spelt = time.localtime, time.gmtime, time.strftime
    vars(datetime).update(datetime=Stopped)
    vars(time).update(
        time=lambda: now,
        time_ns=lambda: int(now * 1e9),
        localtime=lambda seconds=now: local(seconds),
        gmtime=lambda seconds=now: utc(seconds),
        strftime=lambda form, when=None: spelt(form, when or local(now)),
    )


def _run_async(main: "Any") -> "Any":
    """As `asyncio.run`, but also for any awaitable, and beneath a top-level `await`."""
    import asyncio

    async def awaited() -> "Any":
        return await main

    outer = asyncio._get_running_loop()
    if outer is None and asyncio.isfuture(main):
        return main.get_loop().run_until_complete(main)
    asyncio._set_running_loop(None)
    try:
        with asyncio.Runner() as runner:
            return runner.run(awaited())
    finally:
        asyncio._set_running_loop(outer)


def _gather(*parts: "Any", **options: "Any") -> "Any":
    """As `asyncio.gather`, but also for what a call on a thing has already given."""
    from asyncio import tasks

    awaitables = (each if hasattr(each, "__await__") else tasks.sleep(0, each) for each in parts)
    return tasks.gather(*awaitables, **options)


def _evaluate(source: str, names: "dict[str, Any]") -> object:
    flags = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    tree: Any = compile(source, _PROGRAM, "exec", flags | _ast.PyCF_ONLY_AST)
    if tree.body and isinstance(last := tree.body[-1], _ast.Expr):
        place: Any = {"lineno": last.lineno, "col_offset": 0}
        place |= {"end_lineno": last.lineno, "end_col_offset": 0}
        tree.body[-1] = _ast.Assign(
            [_ast.Name(_RESULT, _ast.Store(), **place)], last.value, **place
        )
    if "asyncio" in source:
        vars(__import__("asyncio")).update(run=lambda main, **_: _run_async(main), gather=_gather)
    if (coroutine := eval(compile(tree, _PROGRAM, "exec", flags), names)) is not None:
        _run_async(coroutine)
    return names.get(_RESULT)


def _described(error: BaseException) -> tuple[object, ...]:
    while isinstance(error, BaseExceptionGroup):  # As a task group raises.
        error = error.exceptions[0]
    line, message, trace = None, str(error)[: 1 << 16], error.__traceback__
    while trace:
        line = trace.tb_lineno if trace.tb_frame.f_code.co_filename == _PROGRAM else line
        trace = trace.tb_next
    if isinstance(error, SyntaxError) and error.filename == _PROGRAM:
        line, message = error.lineno, error.msg
    bases = type(error).__mro__
    kind = next(base for base in bases if getattr(builtins, base.__name__, None) is base)
    if kind in (Refused, Failed):
        return line, kind.__mro__[1].__name__, type(error).__name__, message
    for folder in _LIBRARY:
        message = message.replace(f"{folder}/", "")
    return line, kind.__name__, type(error).__name__, message


def _run(prelude: bytes, inputs: "Any", source: str, clock: tuple[float, str] | None) -> None:
    if clock is not None:
        _stop_clock(*clock)
    vars(time).update(sleep=lambda seconds: ask_host("time.sleep", seconds))
    vars(builtins).update(Refused=Refused, Failed=Failed, exit=sys.exit, quit=sys.exit)
    sys.stdin, sys.stdout, sys.stderr = io.StringIO(), _output, _output
    main = sys.modules["__main__"] = type(sys)("__main__")
    try:
        given = {"ask_host": ask_host, "Handle": Handle, "names": vars(main)}
        exec(marshal.loads(prelude), {"__name__": "fence", **given, **inputs})
        _tell("result", _evaluate(source, vars(main)))
    except BaseException as error:
        if isinstance(error, MemoryError):
            vars(main).clear()
        if isinstance(error, SystemExit) and not error.code:
            _tell("result", None)
        else:
            _tell("raised", *_described(error))


def serve() -> None:
    global _most_bytes, _most_depth
    ruleset, bpf, _most_bytes, _most_depth = _hear()
    os.environ.clear()  # Python gives itself a locale.
    _set_zone("+0000")
    machine = os.uname_result(("Linux", "tenant", "", "", os.uname().machine))
    vars(os).update(uname=lambda: machine)  # `uuid` asks, and the real one names the host.
    try:
        _close_jail(ruleset, bpf)
    except OSError as error:
        _tell("unjailed", str(error))
    else:
        _tell("ready")
        _run(*_hear())


if __name__ == "__worker__":
    serve()
    os._exit(0)
