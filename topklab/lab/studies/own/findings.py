"""The computed sentences and tables of the notebook for your own kernel."""

import torch

from topklab.lab.check.report import Report, spell
from topklab.lab.display import Prose, Table, listed

# A kernel with one of these faults could end the notebook's process, hang it, or stop the notebook with an exception.
_UNSAFE_FAULTS = ("compile_error", "crash", "timeout", "out_of_bounds", "error", "malformed", "bad_indices")
_MAX_LISTED_ROWS = 4  # of winners: enough to recognise the data by


def why_unsafe(report: Report) -> Prose | None:
    """Why the checked function should not run in the notebook's own process, or None if the check saw no reason."""
    faults = [kind for kind in report.kinds if kind in _UNSAFE_FAULTS]
    if not faults:
        return None
    return Prose(
        f"{report.name} is not run here, because the check found {listed(faults)}. This cell would run it in the "
        "notebook's own process, where it could end Python. Mend it, and run the check again."
    )


def judge(report: Report) -> str:
    """The outcome of a check as the end of a sentence, such as "fails the check (nan_order)"."""
    if report.failures:
        return f"fails the check ({', '.join(report.kinds)})"
    return "passes the check" if report.passed else "refuses too many inputs to pass the check"


def winners(name: str, values: torch.Tensor, indices: torch.Tensor) -> Table:
    """The first winners of the first rows of [rows, k] results. `name` says whose rows they are."""
    shown = zip(values[:_MAX_LISTED_ROWS].cpu(), indices[:_MAX_LISTED_ROWS].cpu(), strict=True)
    lines = [(f"{row} of {len(values):,}", spell(best), spell(where)) for row, (best, where) in enumerate(shown)]
    return Table([f"row of {name}", "values", "indices"], lines)
