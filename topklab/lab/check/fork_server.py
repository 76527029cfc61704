"""A process that has imported torch but has never used CUDA, and forks a worker on request.

Importing torch takes seconds, and this way only the first check pays for it. Each worker is new, so it has no stale
modules, and between checks nothing holds GPU memory. multiprocessing's fork server does not serve here: it runs the
user's script again in each worker.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from multiprocessing import Pipe, reduction
from multiprocessing.connection import Connection
from typing import NamedTuple

from topklab.lab.check import pickling
from topklab.lab.check.serve import serve

_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import main; main(int(sys.argv[1]))"


class _Server(NamedTuple):
    process: subprocess.Popen[bytes]
    connection: Connection


_idle: list[_Server] = []  # A server has one worker at a time, so checks in several threads each get their own.


def start_worker(theirs: Connection) -> tuple[int, Callable[[], int]]:
    """Start a worker that reads a pickled function from `theirs`. Returns its pid, and a function that waits for it."""
    server = _take_server()
    reduction.send_handle(server.connection, theirs.fileno(), server.process.pid)
    pid = server.connection.recv()

    def wait() -> int:
        server.connection.send("reap")
        exit_code: int = server.connection.recv()
        _idle.append(server)
        return exit_code

    return pid, wait


def _take_server() -> _Server:
    while _idle:
        server = _idle.pop()
        if server.process.poll() is None:
            return server
    ours, theirs = Pipe()
    with theirs:
        command = [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *map(str, sys.path)]
        # In a session of its own it does not get the caller's interrupts. It ends when the caller's end closes.
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], start_new_session=True
        )
    return _Server(process, ours)


def main(descriptor: int) -> None:
    caller = Connection(descriptor)
    try:
        while True:
            _run_worker(caller)
    except (EOFError, ConnectionError):
        os._exit(0)  # An orderly end would spend a second on unloading torch.


def _run_worker(caller: Connection) -> None:
    with Connection(reduction.recv_handle(caller)) as connection:
        pid = os.fork()
        if pid == 0:
            caller.close()
            serve(connection, lambda: pickling.loads(connection.recv_bytes()))
    caller.send(pid)
    # The worker is reaped only once the caller has killed it. Any sooner, its pid might be another process's by then.
    caller.recv()
    caller.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
