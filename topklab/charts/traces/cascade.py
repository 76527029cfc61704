"""The atomic cascade: a block's slots and the global ones, replayed from the log of their atomic maxes."""

from typing import Any

import altair as alt
import torch

from topklab.charts.traces import slots
from topklab.charts.traces.picture import ACTIVE, INK, Picture, Row, colours, counted, marks, panel, spread
from topklab.kernels.atomic.records import BlockSlots, GlobalSlots, Slots


def draw(row: Row) -> Picture:
    merged, *later = row.of(GlobalSlots)
    blocks = [block for block in row.of(BlockSlots) if block.stage == merged.stage]
    busiest = max(blocks, key=lambda block: sum(block.visits))
    shared = [sum(visits) for visits in zip(*(block.visits for block in blocks), strict=True)]
    rivals = sum(sum(block.rivals) for block in blocks) / max(1, sum(shared))
    caption = (
        "An atomic max leaves the better entry in a slot, and its thread carries the other to the next. "
        f"{counted(row.length, 'element')} in {counted(len(blocks), 'block')} took {sum(shared):,} maxes in shared "
        f"memory ({sum(shared) / row.length:.3g} each) and {sum(merged.visits):,} in global memory."
    )
    if row.trace.source != "emulator":  # Its atomics never interleave, so its threads never meet.
        caption += f" A thread met {rivals:.3g} others at a shared slot on average."
    if later:
        caption += " This pass finds the keys; a second, not drawn, finds their indices."
    panels = [
        _replay(row, busiest, merged, f"The values in the slots of block {busiest.block}, the busiest"),
        _replay(row, merged, merged, "The values in the global slots"),
        _visits({"shared": shared, "global": list(merged.visits)}),
    ]
    return Picture(row, caption, panels)


def _replay(row: Row, step: Slots, final: Slots, title: str) -> Any:
    """A GPU may log visits out of order, but a maximum does not depend on that. Better entries have lower indices."""
    empty = (torch.iinfo(torch.int32 if row.problem.dtype.itemsize == 4 else torch.int64).min, 1)

    def entry(key: int, index: int) -> tuple[int, int] | None:
        return None if (key, -index) == empty else (key, -index)

    held: list[tuple[int, int] | None] = [None] * len(step.keys)
    moments = []
    for number, visit in enumerate(step.log, 1):
        offered, found = entry(visit.offered, visit.offered_index), held[visit.slot]
        if offered and (found is None or offered > found):
            held[visit.slot] = offered
            moments.append(slots.Moment(str(number), tuple(held)))
    moments.append(slots.Moment("end", list(map(entry, step.keys, step.indices))))
    if len(step.log) < sum(step.visits):
        title += f", logged for the first {len(step.log):,} maxes"
    winners = set(map(entry, final.keys, final.indices))
    spell = row.speller(key for key, _ in slots.shown_entries(moments))
    return slots.over_time(moments, winners.__contains__, lambda held: spell(held[0]), title, "atomic maxes so far")


def _visits(counts: dict[str, list[int]]) -> Any:
    lines = [(slot, visits[slot], role) for role, visits in counts.items() for slot in spread(range(len(visits)), 32)]
    ticks = [10**power for power in range(len(str(max(visits for _, visits, _ in lines))))]
    bars = marks(lines, "slot maxes role").mark_bar()
    bars = bars.encode(
        x=alt.X("slot:O").axis(labelAngle=0),
        xOffset=alt.XOffset("role:N", sort=list(counts)),
        y=alt.Y("maxes:Q").scale(type="symlog").axis(values=ticks, format=",d"),
        color=colours({"shared": ACTIVE, "global": INK}),
        tooltip=["slot:O", alt.Tooltip("role:N", title="memory"), alt.Tooltip("maxes:Q", title="atomics", format=",d")],
    )
    return panel(bars, "Atomic maxes on each slot, over all blocks (log scale)", 70)
