"""What any notebook needs: its device, real logits, a progress line, and ways to show computed text.

This module, `topklab.lab.studies.<name>` and the modules of `topklab.charts` are the lab's public face. A notebook
that uses only their `__all__`, and `topklab` itself, does not depend on the lab's internals.
"""

import torch

from topklab.core.errors import require
from topklab.lab.assets import LOGITS
from topklab.lab.bench.distributions import real_logits
from topklab.lab.bench.measure import Progress
from topklab.lab.bench.runs import Run
from topklab.lab.check.faults import is_exact
from topklab.lab.display import Prose, Table, Verdict
from topklab.lab.studies.wording import faults, spread

__all__ = [
    "LOGITS",
    "Prose",
    "Run",
    "Table",
    "Verdict",
    "device",
    "faults",
    "interpret_triton",
    "is_exact",
    "progress_line",
    "provenance",
    "real_logits",
    "spread",
]


def device() -> torch.device:
    """The GPU if there is one, and else the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def interpret_triton() -> None:
    """Run Triton kernels on CPU tensors from now on, in Triton's interpreter, whatever cells have run before."""
    require("topklab.lab.emulator.interpreter", "triton").interpret_from_now_on()


def provenance(without_gpu: str) -> Prose:
    """A sentence that names the GPU. Without one it reads "This machine has no GPU, so" and then `without_gpu`."""
    if torch.cuda.is_available():
        return Prose(f"Everything below runs live on an {torch.cuda.get_device_name()}.")
    return Prose(f"This machine has no GPU, so {without_gpu}.")


def progress_line() -> Progress:
    """Show an empty line in the cell's output, and return a function `(done, total, doing)` that rewrites it."""
    from IPython.display import Pretty, display  # the rest of this module also serves scripts without IPython

    line = display(Pretty(""), display_id=True)
    return lambda done, total, doing: line.update(Pretty(f"measuring {done}/{total}: {doing}" if done < total else ""))
