"""The profile of a fork beside the variant that it was copied from."""

import hashlib

from topklab.kernels.atomic.plan import MAX_THREADS
from topklab.lab.bench import sources
from topklab.lab.check.report import Report
from topklab.lab.fork.function import Fork
from topklab.lab.studies.profiles import SourcedProfile, checked_case, obtain_profile

EDIT_NOTE = "edit"  # the key in `Profile.notes`
_CHECKSUM_DIGITS = 8


def obtain(
    mine: Fork, report: Report, rows: int, n: int, k: int, seed: int = 0, run: str = "auto", save_to: str = ""
) -> SourcedProfile:
    """One profile of a fork and its variant, on normal float32 values. It has `.profile` and `.provenance`.

    `report` is the fork's, from `topklab.check`. A fork that has failed is never run, since it might end this process.
    """
    case = checked_case(rows, n, k, seed, MAX_THREADS)
    if sources.is_live(run) and not report.passed:
        raise ValueError(f"{mine.name} is not profiled, because it did not pass the check:\n{report!r}")
    notes = {EDIT_NOTE: edit_note(mine)}
    return obtain_profile("experiment", case, [mine.variant, mine], run, save_to, counters=True, notes=notes)


def edit_note(mine: Fork) -> str:
    """A stored profile keeps this sentence, so that its times are never taken for those of another edit.

    Only the added and removed lines count. A recording thus stays valid when the lines around them move.
    """
    changed = [line for line in mine.diff().splitlines() if line[:1] in "+-" and line[:3] not in ("+++", "---")]
    checksum = hashlib.sha256("\n".join(changed).encode()).hexdigest()[:_CHECKSUM_DIGITS]
    return f"{mine.name} differs from {mine.variant} in {len(changed)} lines, whose checksum is {checksum}."
