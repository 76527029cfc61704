"""Calling the function under test in another process, which may crash or be killed while the caller lives on.

For the CPU that process is a fork of the caller, so it has the function and all that the function uses. CUDA does not
survive a fork, so for a GPU it comes from the fork server, and gets the function as a pickle.
"""

import functools
import multiprocessing
import os
import pickle
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

import torch

from topklab.lab.check import fork_server, pickling
from topklab.lab.check.call import Outcome, TopK
from topklab.lab.check.faults import Fault
from topklab.lab.check.inputs import Case
from topklab.lab.check.serve import serve

_SIGNAL_HINTS = {
    signal.SIGSEGV: "an access out of bounds",
    signal.SIGBUS: "an access out of bounds",
    signal.SIGABRT: "a failed assertion, a misaligned load or a damaged heap",
    signal.SIGFPE: "an integer division by zero",
    signal.SIGKILL: "often a lack of memory",
}


class NoWorkerError(RuntimeError):
    """The function cannot be made to run in another process."""


class _Process(NamedTuple):
    connection: Connection
    pid: int
    wait: Callable[[], int]  # Waits for its end, and gives its exit code, or a signal's number negated.


class Worker:
    """A call that ends the process gives a fault, and the next call starts another process."""

    def __init__(self, fn: TopK, device: torch.device, timeout: float | None, pickled: bool) -> None:
        self._timeout = timeout
        self._process: _Process | None = None
        self._start = functools.partial(_fork, fn, device)
        if pickled:
            try:
                self._start = functools.partial(_from_server, pickling.dumps(fn, device))
            except Exception as error:
                raise NoWorkerError(f"it cannot be pickled ({error})") from error
        self._started()

    def __call__(self, case: Case) -> Outcome:
        connection = self._started().connection
        try:
            # The connection's own `send` would move each tensor into shared memory.
            connection.send_bytes(pickle.dumps(case))
            if not connection.poll(self._timeout):
                self.close()
                detail = f"a call did not end within {self._timeout:g} s. If it is only slow, raise timeout="
                return Outcome(fault=Fault("timeout", detail), ended_process=True)
            outcome: Outcome = pickle.loads(connection.recv_bytes())
        except (EOFError, ConnectionError):
            return Outcome(fault=Fault("crash", _cause_of_death(self.close())), ended_process=True)
        if outcome.ended_process:
            self.close()
        return outcome

    def close(self) -> int:
        """End the process and any compiler that it has started. Returns its exit code."""
        process, self._process = self._process, None
        if process is None:
            return 0
        # The worker leads a process group, unless it has not got that far yet.
        for kill in (os.kill, os.killpg):
            with suppress(ProcessLookupError, PermissionError):
                kill(process.pid, signal.SIGKILL)
        process.connection.close()
        return process.wait()

    def _started(self) -> _Process:
        if self._process is None:
            self._process = self._start()
            try:
                complaint = self._process.connection.recv()
            except (EOFError, ConnectionError):
                complaint = _cause_of_death(self.close())
            except KeyboardInterrupt:
                self.close()
                raise
            if complaint:
                self.close()
                raise NoWorkerError(f"another process cannot load it ({complaint})")
        return self._process


def _fork(fn: TopK, device: torch.device) -> _Process:
    ours, theirs = multiprocessing.Pipe()
    for stream in (sys.stdout, sys.stderr):  # The worker would otherwise print what is buffered a second time.
        stream.flush()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # It warns of torch's idle threads.
        pid = os.fork()
    if pid == 0:
        ours.close()
        serve(theirs, lambda: (fn, device))
    theirs.close()
    return _Process(ours, pid, lambda: os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _from_server(pickled: bytes) -> _Process:
    ours, theirs = multiprocessing.Pipe()
    with theirs:
        pid, wait = fork_server.start_worker(theirs)
    ours.send_bytes(pickled)
    return _Process(ours, pid, wait)


def _cause_of_death(exit_code: int) -> str:
    if exit_code >= 0:
        return f"it ended its process, with exit code {exit_code}"
    killer = signal.Signals(-exit_code)
    return f"its process died of {killer.name}" + (f" ({_SIGNAL_HINTS[killer]})" if killer in _SIGNAL_HINTS else "")
