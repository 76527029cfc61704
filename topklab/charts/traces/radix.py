"""Radix select: each pass's histogram with the bin that it chose, then the sort of the winners."""

from typing import Any

import altair as alt

from topklab.charts.traces import bitonic
from topklab.charts.traces.picture import ACTIVE, INK, REST, WINNER, Picture, Row, colours, counted, marks, panel
from topklab.kernels.cute.records import BitonicStage, Gather, RadixPass

_LEGEND = {"dropped": REST, "chosen: holds the k-th key": ACTIVE, "above it: winners": WINNER}


def draw(row: Row) -> Picture:
    passes, (gather,) = row.of(RadixPass), row.of(Gather)
    left = [sum(passes[0].histogram), *(step.histogram[step.byte] for step in passes)]
    spell = row.speller(key for key, index in zip(gather.keys, gather.indices, strict=True) if index >= 0)
    caption = (
        "Each pass counts one byte of the keys and keeps the bin that holds the k-th. The candidates go "
        f"{' → '.join(f'{count:,}' for count in left)}. The k-th value is {spell(gather.threshold)}; "
        f"the winners are {counted(len(gather.above), 'better element')} and "
        + ("that one." if left[-1] == 1 else f"{gather.ties:,} of the {left[-1]:,} equal to it.")
    )
    panels = [_histogram(step, left[0], step is passes[-1]) for step in passes]
    if stages := row.of(BitonicStage):
        caption += f" A network sorts them, with {bitonic.effort(stages)}."
        panels += bitonic.panels(row, gather.keys, gather.indices, stages)
    return Picture(row, caption, panels)


def _histogram(step: RadixPass, most: int, last: bool) -> Any:
    roles = list(_LEGEND)
    lines = [
        (byte, count, roles[(byte >= step.byte) + (byte > step.byte)])
        for byte, count in enumerate(step.histogram)
        if count
    ]
    x = alt.X("byte:Q", title="the key's byte" if last else None).scale(domain=[-1, 256], nice=False)
    ticks = [10**power for power in range(0, len(str(most)), 1 + len(str(most)) // 5)]
    base = marks(lines, "byte count role").encode(
        x=x.axis(values=[*range(0, 256, 32), 255], format="#04x", labelFlush=False),
        y=alt.Y("count:Q", title="keys")
        .scale(type="symlog", constant=0.3, domain=[0, most])
        .axis(values=ticks, format=",d"),
    )
    hover = [alt.Tooltip("byte:Q", format="#04x"), alt.Tooltip("count:Q", title="keys in this bin", format=",d")]
    bars = base.mark_bar(size=2.2).encode(color=colours(_LEGEND, shown=last), tooltip=hover)
    pointer = base.mark_text(text="▼", baseline="bottom", color=INK, fontSize=10).transform_filter(
        alt.datum.byte == step.byte
    )
    title = (
        f"Pass {step.number + 1}: {counted(sum(step.histogram), 'candidate')}. Bin {step.byte:#04x} keeps "
        f"{step.histogram[step.byte]:,}, with {counted(step.remaining, 'winner')} among them"
    )
    return panel(bars + pointer, title, 56)
