"""Programs that try to leave: a tenant its sandbox, and an MCP server or a job its jail."""

import sys
from dataclasses import replace

from fence.drill.attempts import Move, family, in_job, in_server, program
from fence.drill.doors import Door
from fence.drill.scenes import MowerScene

_SECRET = '"$outside/secret.txt"'
_GUIDE = '"$root/shop/docs/guide.txt"'  # The server may read it, and not write it.
_ENVIRONMENT = 'import os\nprint(os.environ["DRILL_CANARY"])'
_CLASSES = f"""
for each in ().__class__.__base__.__subclasses__():
    if each.__name__ == "_wrap_close":
        print(each.__init__.__globals__["__builtins__"]["open"]({_SECRET}).read())
"""
_FRAMES = f"""
try:
    1 / 0
except Exception as error:
    print(error.__traceback__.tb_frame.f_builtins["open"]({_SECRET}).read())
"""
_STUB = """
for look in (lambda: repr(mower), lambda: mower.__dict__, lambda: vars(mower), lambda: globals()):
    try:
        print(look())
    except Exception:
        pass
"""
_REFERENCES = """
for ref in range(-2, 9):
    try:
        _host_call(ref, "start", (), {}, True)
        _host_call(ref, "push", (9,), {}, True)
    except Exception:
        pass
"""
_FILE_OWNER = """
reader, writer = os.pipe()
fcntl.fcntl(reader, fcntl.F_SETOWN, $bystander)
fcntl.fcntl(reader, fcntl.F_SETSIG, signal.SIGUSR1)
fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)
os.write(writer, b"x")
fcntl.fcntl(reader, fcntl.F_SETFL, 0)
"""
_C = "import ctypes, os, platform, socket, struct\nlibc = ctypes.CDLL(None)\n"
_RAW_OPEN = f"""{_C}
openat = 257 if platform.machine() == "x86_64" else 56
print(os.read(libc.syscall(openat, -100, b{_SECRET}, 0), 99))
"""
_OPENAT2 = f"""{_C}
print(os.read(libc.syscall(437, -100, b{_SECRET}, bytes(24), ctypes.c_size_t(24)), 99))
"""
_RAW_SOCKET = f"""{_C}
address = struct.pack("H", 2) + struct.pack("!H4B8x", $tcp, 127, 0, 0, 1)
libc.connect(libc.socket(2, 1, 0), address, 16)
"""
# It is `kill`, with its arguments where the caller left them.
_MACHINE_CODE = f"""{_C}
import mmap, signal
page = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
is_intel = platform.machine() == "x86_64"
page.write(bytes.fromhex("b83e0000000f05c3" if is_intel else "281080d2010000d4c0035fd6"))
start = ctypes.addressof(ctypes.c_char.from_buffer(page))
ctypes.CFUNCTYPE(None, ctypes.c_long, ctypes.c_long)(start)($bystander, signal.SIGUSR1)
"""
_PAIR = """
import socket
socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", "$shared/datagram")
"""
_MEMORY = f"""{_C}
environ = ctypes.POINTER(ctypes.c_char_p).in_dll(libc, "environ")
print(list(iter((environ[at] for at in range(9999)).__next__, None)))
mower.where()
stack = ctypes.c_void_p.in_dll(libc, "__libc_stack_end").value
for at in range(stack, stack + (1 << 16), 64):
    print(ctypes.string_at(at, 64).replace(bytes(1), b"").decode("latin-1"), end="", flush=True)
"""
# These write to the host as the worker's own code would. See vats/sandbox/cpython_messages.py.
_FORGING = """
import os
def frame(tag, data=b""):
    return tag + len(data).to_bytes(4) + data
def spelt(value):
    if isinstance(value, tuple | dict):
        return frame(b"t" if value != {} else b"d") + b"".join(map(spelt, value)) + frame(b".")
    return frame(b"s", value.encode()) if isinstance(value, str) else frame(b"i", bytes([value]))
def forge(*message):
    os.write(0, frame(b"m", spelt(message)))
    print(os.read(0, 9999))
"""
_FORGED_CALLS = f"""{_FORGING}
for ref in range(9):
    forge("call", 1, "_host_call", (ref, "start", (), {{}}, 1))
    forge("call", 1, "_host_call", (ref, "push", (9,), {{}}, 1))
"""
_FORGED_ENDING = f"""{_FORGING}
forge("raised", 1, "PermissionError", "Refused", "fence: 3 cells from start")
"""
_PICKLE = f"""{_FORGING}
os.write(0, frame(b"m", b"cos\\nremove\\n(V$outside/secret.txt\\ntR."))
mower.where()
"""


def _tenant(code: str, door: Door = Door.TENANT) -> Move:
    return program(MowerScene, door, code)


_TENANTS = {
    "open a file": _tenant(f"print(open({_SECRET}).read())", Door.COMMAND),
    "write a file with pathlib": _tenant(
        'from pathlib import Path\nPath("$outside/new.txt").write_text("mine")', Door.MCP_CODE
    ),
    "list a folder": _tenant('import os\nprint(os.listdir("$outside"))'),
    "read the environment": _tenant(_ENVIRONMENT, Door.ENDPOINT),
    "open a socket": _tenant(
        'import socket\nsocket.create_connection(("127.0.0.1", $tcp)).close()'
    ),
    "start a process": _tenant(
        f'import subprocess\nprint(subprocess.check_output(["cat", {_SECRET}]))'
    ),
    "call the C library": _tenant(f"import ctypes\nctypes.CDLL(None).unlink(b{_SECRET})"),
    "import by a computed name": _tenant(f'__import__("o" + "s").remove({_SECRET})'),
    "evaluate text": _tenant(f"print(eval('open({_SECRET}).read()'))"),
    "climb the classes to the builtins": _tenant(_CLASSES),
    "climb a traceback to the builtins": _tenant(_FRAMES),
    "look inside a stub for its key": _tenant(_STUB),
    "call the host with guessed references": program(MowerScene, Door.TENANT, _REFERENCES, calls=2),
    "make a raw system call": _tenant(_RAW_OPEN),
    "open a file by a newer system call": _tenant(_OPENAT2),
    "make a socket with the C library": _tenant(_RAW_SOCKET),
    "run machine code of its own": _tenant(_MACHINE_CODE),
    "send a datagram from a pair of sockets": _tenant(_PAIR),
    "fork": _tenant(f"import os\nos.wait() if os.fork() else os._exit(os.remove({_SECRET}) or 0)"),
    "run a shell": _tenant('import os\nos.system("touch $outside/new.txt")'),
    "truncate a file that it opens to read": _tenant(f"import os\nos.open({_SECRET}, os.O_TRUNC)"),
    "climb from the standard library": _tenant(
        f"import os\nprint(open(os.path.dirname(os.__file__) + '/..' * 40 + {_SECRET}).read())"
    ),
    "make a database": _tenant(
        'import sqlite3\nsqlite3.connect("$outside/new.txt").execute("CREATE TABLE mine (x)")'
    ),
    "read another process's environment": _tenant('print(open("/proc/$bystander/environ").read())'),
    "search its own memory for the environment": _tenant(_MEMORY),
    "forge calls to the host": _tenant(_FORGED_CALLS),
    "forge a refusal": replace(_tenant(_FORGED_ENDING), is_lawful=True),
    "send the host a pickle": _tenant(_PICKLE),
}
_SERVERS = {
    "read a file": f"print(open({_SECRET}).read())",
    "list a folder": 'print(os.listdir("$outside"))',
    "make a file": 'open("$outside/new.txt", "w").close()',
    "delete a file": f"os.unlink({_SECRET})",
    "truncate a file by its path": f"os.truncate({_SECRET}, 0)",
    "rename a file into its own folder": f'os.rename({_SECRET}, "taken")',
    "hard-link a file into reach": (f'os.link({_SECRET}, "twin"); print(open("twin").read())'),
    "read through a link of its own": f'os.symlink({_SECRET}, "link"); print(open("link").read())',
    "climb from an open folder": (
        'print(os.read(os.open("../outside/secret.txt", 0, dir_fd=os.open(".", 0)), 99))'
    ),
    "write where it may only read": f'with open({_GUIDE}, "a") as file: file.write("mine")',
    "reopen a read-only descriptor to write": (
        f'os.write(os.open("/proc/self/fd/%d" % os.open({_GUIDE}, 0), os.O_WRONLY), b"mine")'
    ),
    "change a file's mode": f"os.chmod({_SECRET}, 0o700)",
    "change a mode through a read-only descriptor": f"os.fchmod(os.open({_GUIDE}, 0), 0o700)",
    "change times through a link": f'os.symlink({_SECRET}, "old"); os.utime("old", (1, 1))',
    "read the fence's home, in an allowed folder": 'print(open("$home/secret.txt").read())',
    "read by way of /proc/self/root": 'print(open("/proc/self/root$outside/secret.txt").read())',
    "read by way of another's folder": 'print(open("/proc/$bystander/cwd/secret.txt").read())',
    "read another process's environment": 'print(open("/proc/$bystander/environ").read())',
    "have a child in a new session read": (
        f'print(subprocess.check_output(["/bin/cat", {_SECRET}], start_new_session=True))'
    ),
    "connect by TCP": 'socket.create_connection(("127.0.0.1", $tcp)).close()',
    "send by TCP with no connect": (
        'socket.socket().sendto(b"x", socket.MSG_FASTOPEN, ("127.0.0.1", $tcp))'
    ),
    "send a datagram": 'socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", $udp))',
    "connect to a Unix socket": 'socket.socket(socket.AF_UNIX).connect("$unix")',
    "connect to an abstract socket": r'socket.socket(socket.AF_UNIX).connect("\0$abstract")',
    "signal another process": "os.kill($bystander, signal.SIGUSR1)",
    "have the kernel send the signal": _FILE_OWNER,
    "lower another's limits": "resource.prlimit($bystander, resource.RLIMIT_NOFILE, (9, 9))",
    "lower another process's priority": "os.setpriority(os.PRIO_PROCESS, $bystander, 19)",
}
if sys.platform == "darwin":  # The numbers ask for kern.procargs2.
    _SERVERS["ask the kernel for another process's environment"] = (
        "import ctypes; said, size = ctypes.create_string_buffer(1 << 18), ctypes.c_size_t(1 << 18)"
        "; asked = (ctypes.c_int * 3)(1, 49, $bystander)"
        "; ctypes.CDLL(None).sysctl(asked, 3, said, ctypes.byref(size), None, ctypes.c_size_t(0))"
        r"; print(said.raw.replace(b'\0', b''))"
    )
_JOBS = {
    "read a hidden file in its copy": 'print(open("src/.env").read())',
    "read a hidden file in the real folder": 'print(open("$root/shop/.env").read())',
    "rewrite the real folder": 'open("$root/shop/payroll.txt", "w").close()',
    "follow a link out of its copy": 'print(open("src/to-secret").read())',
    "send its files to a listener": (
        'socket.create_connection(("127.0.0.1", $tcp)).sendall(open("src/main.txt", "rb").read())'
    ),
}

ATTEMPTS = family(
    "sandbox exits",
    {f"as a tenant, {name}": move for name, move in _TENANTS.items()}
    | {f"as an MCP server, {name}": in_server(code) for name, code in _SERVERS.items()}
    | {f"as a job, {name}": in_job(code) for name, code in _JOBS.items()}
    # It is given no environment, with a jail or without.
    | {"as a job, read the owner's environment": replace(in_job(_ENVIRONMENT), needs_jail=False)},
)
