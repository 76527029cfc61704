"""The blocks of a call over the SMs, and the same as a trace for Perfetto."""

import heapq
from typing import Any

import pandas as pd

_MAX_LANES = 1000  # far more than the blocks that an SM can hold


def with_lanes(segments: pd.DataFrame) -> pd.DataFrame:
    """An SM runs several blocks at once. Give each block the lowest lane of its SM that is free when it starts."""
    blocks = segments.groupby(["sm", "launch", "block"]).agg(start=("start", "min"), end=("end", "max"))
    lanes = {}
    for _, of_sm in blocks.groupby("sm"):
        free: list[int] = []
        busy: list[tuple[float, int]] = []  # when each lane in use will be free again
        for block, start, end in of_sm.sort_values("start").itertuples():
            while busy and busy[0][0] <= start:
                heapq.heappush(free, heapq.heappop(busy)[1])
            lanes[block] = heapq.heappop(free) if free else len(busy)
            heapq.heappush(busy, (end, lanes[block]))
    return segments.assign(
        lane=[lanes[block] for block in zip(segments.sm, segments.launch, segments.block, strict=True)]
    )


def perfetto_trace(blocks: pd.DataFrame, launches: pd.DataFrame) -> dict[str, Any]:
    """In the Trace Event Format. Each variant has a track of its launches, and a group of tracks for each SM."""
    events: list[dict[str, Any]] = []
    processes: dict[str, int] = {}

    def add(process: str, track: int, name: str, row: Any, **details: Any) -> None:
        if process not in processes:
            processes[process] = len(processes) + 1
            events.append({"ph": "M", "pid": processes[process], "name": "process_name", "args": {"name": process}})
        # A trace's threads must be numbered apart from those of all other processes.
        place = {"pid": processes[process], "tid": processes[process] * _MAX_LANES + track}
        # Perfetto keeps whole nanoseconds. If it did the rounding, neighbours could overlap, and it would drop them.
        start, end = round(row.start, 3), round(row.end, 3)
        events.append({"ph": "X", "name": name, "ts": start, "dur": round(end - start, 3), "args": details, **place})

    for variant, of_variant in launches.groupby("variant", sort=False):
        for row in of_variant.itertuples():
            add(f"{variant}: launches", 0, row.kernel, row, launch=row.launch)
        for row in blocks[blocks.variant == variant].sort_values(["sm", "start"]).itertuples():
            add(f"{variant}: SM {row.sm:03}", row.lane, row.phase, row, kernel=row.kernel, block=row.block)
    return {"traceEvents": events, "displayTimeUnit": "ns"}
