"""What the timers of topklab.profile cost."""

from topklab.lab.display import Prose, Table
from topklab.lab.profile.wording import MAX_OVERHEAD_MICROSECONDS, MAX_OVERHEAD_SHARE, is_too_costly
from topklab.lab.studies import timers


def overhead() -> list[Prose | Table]:
    manifest, calls = timers.recorded()
    rows, too_costly = [], 0
    for call in calls:
        plain = call["microseconds"]
        added = call["timed_microseconds"] - plain
        too_costly += is_too_costly(added, plain)
        shape = f"{call['rows']:,} x {call['n']:,}, k={call['k']:,}"
        rows.append([shape, call["variant"], f"{plain:.1f}", f"{added:+.2f}", f"{added / plain:+z.0%}"])
    verdict = (
        f"The timers add less than {MAX_OVERHEAD_SHARE:.0%} or less than {MAX_OVERHEAD_MICROSECONDS:g} µs in "
        f"{len(calls) - too_costly} of these {len(calls)} calls on normal float32 values. Recorded by "
        f"`topklab record timers` on an {manifest['gpu']['name']}, with torch {manifest['versions']['torch']}."
    )
    return [Prose(verdict), Table(["input", "variant", "µs without timers", "µs added", "share"], rows)]
