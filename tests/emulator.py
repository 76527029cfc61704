"""Makes the installed variants run their real .cu files in the emulator, as forks do."""

from contextlib import contextmanager
from unittest import mock

from topklab.calls import eager
from topklab.calls.cache import forget_plans
from topklab.lab.emulator.cuda import bind
from topklab.runtime import driver


@contextmanager
def emulated():
    """Inside, a named variant runs its CUDA C++ kernels on CPU tensors, in place of its model."""
    forget_plans()
    with (
        mock.patch.object(driver, "bind", bind),
        mock.patch.object(eager, "program_for", lambda planned, x: planned.program),
    ):
        try:
            yield
        finally:
            forget_plans()
