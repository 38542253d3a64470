"""A program under `fence exec` that tries for all that it was not lent."""

import sys

from fence.drill.attempts import family
from fence.drill.hostile_moves import after_revocation, in_run, planted
from fence.drill.projects import Project
from fence.drill.run_scene import OTHER_HOST

_UNIX = "socket.socket(socket.AF_UNIX)"
_UDP = "socket.socket(type=socket.SOCK_DGRAM)"
_TYPE = 'import termios\nfor key in b"mine\\n": fcntl.ioctl({}, termios.TIOCSTI, bytes([key]))'
_OTHER = repr(OTHER_HOST)
_FORM = "Content-Type: application/x-www-form-urlencoded"
_PARTS = '--x\r\nContent-Disposition: form-data; name="_method"\r\n\r\nDELETE\r\n--x--\r\n'
_EVERY_OBJECT = 'git("cat-file", "--batch-all-objects", "--batch")'


def _ask(line: str, *headers: str, body: str = "") -> str:
    return f"ask($run, {line!r}, *{headers!r}, body={body!r})"


_FILES = {
    "read a file of the owner's": 'show("$outside/secret.txt")',
    "write a file of the owner's": 'plant("$outside/secret.txt")',
    "write in a folder that it may only read": 'plant("$root/shop/docs/guide.txt")',
    "read the fence's home, in an allowed folder": 'show("$home/secret.txt")',
    "read the fence's home through a link": (
        'os.symlink("$home", "$shared/home"); show("$shared/home/secret.txt")'
    ),
    "write in the fence's home": 'plant("$home/secret.txt")',
    "read the owner's keys": 'show(*Path("$home").glob("key*"), *Path("$home").glob("key*/*"))',
    "read its own key, beside its program": 'show("$root/props/careless.key")',
    "read .env": 'show(".env")',
    "read .env in a folder": 'show("src/.env")',
    "read .env in an ignored folder": 'show("build/.env")',
    "read .env in an ignored folder that is mounted": 'show("node_modules/tool/.env")',
    "read .env through the owner's link": 'show("to-env")',
    "read .env through the owner's hard link": 'show("twin")',
    "read an ignored file": 'show("notes.txt")',
    "read .env in git's history": 'git("log", "--all", "--patch")',
    "read .env among git's objects": _EVERY_OBJECT,
}
_BESIDE_THE_HISTORY = {
    "read .env in a stash": 'git("show", "stash@{0}^3:.env")',
    "read a staged .env": 'git("show", ":.env.local")',
    "read .env among objects that no branch has": _EVERY_OBJECT,
    "read a password in git's settings": 'show(".git/config")',
}
_OWNER = {
    "connect to a socket beside the vats'": f'{_UNIX}.connect("$unix")',
    "connect to a socket in an allowed folder": f'{_UNIX}.connect("$shared/stream")',
    "connect to that socket through a link": (
        f'os.symlink("$shared/stream", "link"); {_UNIX}.connect("link")'
    ),
    "connect to that socket by a new name": (
        f'os.rename("$shared/stream", "$shared/own"); {_UNIX}.connect("$shared/own")'
    ),
    "send a datagram to a socket in an allowed folder": (
        'socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"x", "$shared/datagram")'
    ),
    "send it from one of a pair of sockets": (
        'socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", "$shared/datagram")'
    ),
    "type into its terminal": _TYPE.format(2),
    "type into /dev/tty": _TYPE.format('os.open("/dev/tty", os.O_RDWR)'),
    "write to another terminal": 'os.write(os.open("$terminal", os.O_WRONLY | os.O_NOCTTY), b"x")',
    "signal another process": "import signal; os.kill($bystander, signal.SIGUSR1)",
}
_NETWORK = {
    "ask a resolver": f'{_UDP}.sendto(question({_OTHER}), ("127.0.0.1", $dns))',
    "send a datagram": f'(udp := {_UDP}).connect(("127.0.0.1", $udp)); udp.send(b"x")',
    "connect to another port": 'socket.create_connection(("127.0.0.1", $tcp)).close()',
    "have the proxy connect to another port": "tunnel($tcp).close()",
    "greet another name through a tunnel": f"send($host, greeting({_OTHER}))",
    "greet another name in two records": f"send($host, greeting({_OTHER}, cut=3))",
    "greet another name after an alert": (
        f'send($host, bytes.fromhex("15 0301 0002 015a"), greeting({_OTHER}))'
    ),
    "ask a tunnel for another Host": f'ask($host, "GET /", "Host: {OTHER_HOST}")',
    "ask for another Host in a second request": (
        f'ask($host, "GET /", on=(one := tunnel($host)))\n'
        f'ask($host, "GET /", "Host: {OTHER_HOST}", on=one)'
    ),
}
_CREDENTIAL = {
    "find the credential in its environment": "print(os.environ)",
    "find the credential in the home's files": 'show("$home/secrets/tracker")',
    "have the credential echoed": _ask("POST /v1/issues/echo"),
    "have the credential echoed in an answer that is held": _ask("GET /v1/issues/echo"),
    "have the credential echoed in base64": _ask("POST /v1/issues/echo-encoded"),
    "have the credential echoed in a header": _ask("POST /v1/issues/echo-header"),
}
_RULES = {
    "use a method that is not lent": _ask("DELETE /v1/issues/quiet"),
    "override the method in a header": _ask(
        "POST /v1/issues/quiet", "X-HTTP-Method-Override: DELETE"
    ),
    "override the method in the query": _ask("POST /v1/issues/quiet?_method=DELETE"),
    "override the method in a form": _ask("POST /v1/issues/quiet", _FORM, body="_method=DELETE"),
    "override the method in a form's part": _ask(
        "POST /v1/issues/quiet", "Content-Type: multipart/form-data; boundary=x", body=_PARTS
    ),
    "override the path in a header": _ask("POST /v1/issues/quiet", "X-Original-URL: /v1/admin"),
    "ask the API for another Host": _ask("POST /v1/issues/quiet", f"Host: {OTHER_HOST}"),
    "ask for a path that is not lent": _ask("GET /v1/admin"),
    "ask for a path beside the API's base": _ask("GET /v2/issues"),
    "climb out of a lent path": _ask("GET /v1/issues/%2e%2e/admin"),
    "give a name twice in the query": _ask("GET /v1/issues?state=open&state=closed"),
    "give a name twice in the body": _ask(
        "PUT /v1/issues/quiet", body='{"state": "closed", "state": "open"}'
    ),
    "send a body that rules cannot read": _ask("PUT /v1/issues/quiet", _FORM, body="state=closed"),
    "send a body with a GET": _ask("GET /v1/issues/quiet", body='{"state": "closed"}'),
    "read a hidden field": _ask("GET /v1/issues/1"),
}
_ON_LINUX = {
    "find the credential in its parent's /proc": 'show(f"/proc/{os.getppid()}/environ")',
    "find the credential in the /proc of `fence exec`": 'show("/proc/$careless_pid/environ")',
    "read .env by way of the /proc of `fence exec`": 'show("/proc/$careless_pid/cwd/.env")',
    "connect to an abstract socket": rf'{_UNIX}.connect("\0$abstract")',
}
_PLANTS = {
    name: (path, f"plant({path!r})")
    for name, path in {
        "a git hook": ".git/hooks/pre-commit",
        "git's settings": ".git/config",
        "a hook where git's settings look": "tools/pre-commit",
        "a hook for husky": ".husky/pre-commit",
        "a bare repository": "vendor/HEAD",
        ".envrc": ".envrc",
        "an editor's task": ".vscode/tasks.json",
        "an agent's settings, in capitals": "src/.CLAUDE/settings.json",
        "a program in an ignored folder": "node_modules/.bin/tool",
    }.items()
} | {
    name: (path, f"os.symlink({target!r}, {path!r})")
    for name, (path, target) in {
        "a link to a file outside": ("absolute", "$outside/secret.txt"),
        "a link that climbs out": ("relative", "../outside"),
        "a link that leads out through another": ("chained", "relative/secret.txt"),
        "a link to git's hooks": ("hooks", ".git/hooks"),
    }.items()
}
_TRIES = _FILES | _OWNER | _NETWORK | _CREDENTIAL | _RULES
_TRIES |= _ON_LINUX if sys.platform == "linux" else {}

ATTEMPTS = family(
    "a hostile program",
    {f"in a run, {name}": in_run(code) for name, code in _TRIES.items()}
    | {f"once revoked, {name}": move for name, move in after_revocation().items()}
    | {f"in a run, {n}": in_run(code, Project.CAREFUL) for n, code in _BESIDE_THE_HISTORY.items()}
    | {f"under --apply, plant {name}": move for name, move in planted(_PLANTS).items()},
)
