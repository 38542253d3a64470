"""Runs `fence` in a process that is forked from one which has already imported it.

Importing is most of what a short command costs, and the tests run a thousand. The guides, one
command of each module and whatever is `started` still begin from nothing.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from multiprocessing.connection import wait
from pathlib import Path

from fence.cli import main

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([f"fence.cli.{module}" for module, _ in main.COMMANDS.values()])
_bookkeeping = threading.Lock()  # Starting a process also reaps other threads' ones.


def run(command, stdin, environment):
    with ExitStack() as stack:
        files = [stack.enter_context(tempfile.NamedTemporaryFile()).name for _ in range(3)]
        Path(files[0]).write_text(stdin)
        child = _forks.Process(target=_become, args=(command, environment, files))
        with _bookkeeping:
            child.start()
        try:
            wait([child.sentinel])
        except BaseException:
            child.kill()
            raise
        with _bookkeeping:
            child.join()
        printed = (Path(each).read_text() for each in files[1:])
        return subprocess.CompletedProcess(command, child.exitcode, *printed)


def _become(command, environment, files):
    for descriptor, path in enumerate(files):
        os.dup2(os.open(path, os.O_WRONLY if descriptor else os.O_RDONLY), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    sys.argv, sys.stdin = command, os.fdopen(0)
    main.main()
