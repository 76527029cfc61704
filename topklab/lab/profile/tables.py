"""The columns of a profile's tables, with their types. docs/profiling.md says what each means."""

from typing import Any

import pandas as pd

_LAUNCH = {"variant": str, "launch": int, "kernel": str}
COLUMNS: dict[str, dict[str, type]] = {
    "summary": {
        "variant": str,
        "microseconds": float,
        "floor_microseconds": float,
        "floor_share": float,
        "gigabytes_per_second": float,
        "overhead_microseconds": float,
        "overhead_share": float,
        "plan": str,
    },
    "phases": _LAUNCH
    | {"phase": str, "microseconds": float, "share": float, "block_median": float, "block_max": float},
    "kernels": _LAUNCH
    | dict.fromkeys(("blocks", "threads", "cluster", "registers", "spill_bytes", "shared_bytes", "blocks_per_sm"), int)
    | {"occupancy": float, "limited_by": str, "waves": float},
    "counters": _LAUNCH | {"counter": str, "value": float, "unit": str, "metric": str},
    "blocks": _LAUNCH | {"block": int, "sm": int, "lane": int, "phase": str, "start": float, "end": float},
    "launches": _LAUNCH | {"start": float, "end": float},
    "instructions": _LAUNCH
    | {"address": int, "label": str, "instruction": str, "file": str, "line": int, "source": str},
}
_DECIMALS = 4  # A tenth of a nanosecond is less than a cycle. More digits would only lengthen a saved profile.


def table(name: str, *parts: Any) -> pd.DataFrame:
    """One of the tables, from frames or lists of lines. A figure that a part lacks is NaN."""
    columns = COLUMNS[name]
    frames = [frame.reindex(columns=list(columns)) for frame in map(pd.DataFrame, parts) if len(frame)]
    typed = [frame.astype(columns) for frame in frames or [pd.DataFrame(columns=list(columns))]]
    return pd.concat(typed, ignore_index=True).round(_DECIMALS)
