"""A bitonic network: all its comparators, and the entries after the stage that a slider picks."""

import math
from collections.abc import Sequence
from typing import Any

import altair as alt

from topklab.charts.renderer import STAGE_SLIDER
from topklab.charts.traces.picture import ACTIVE, INK, REST, WIDTH, WINNER, Picture, Row, colours, counted, marks, panel
from topklab.core.integers import ceil_div
from topklab.kernels.cute.records import BitonicStage, Load

_MAX_WIRES = 32  # a wider network shows its swaps per stage
_MAX_BARS = 64  # more positions share a bar
_AT_THE_SLIDER = f"datum.number === toNumber({STAGE_SLIDER})"


def draw(row: Row) -> Picture:
    (load,), stages = row.of(Load), row.of(BitonicStage)
    folds = sum(stage.kind == "fold" for stage in stages)
    caption = f"One warp holds the row in {len(load.keys):,} positions. The network takes {effort(stages)}. "
    if folds:
        caption += (
            f"It sorts runs of {len(stages[-1].keys):,}, then folds the row in half {counted(folds, 'time')}, keeping "
            "the better of each mirrored pair."
        )
    return Picture(row, caption, panels(row, load.keys, load.indices, stages))


def effort(stages: Sequence[BitonicStage]) -> str:
    swaps, comparisons = sum(len(stage.exchanges) for stage in stages), sum(len(_pairs(stage)) for stage in stages)
    return f"{counted(len(stages), 'stage')} and {counted(comparisons, 'comparison')}, of which {swaps:,} swap"


def panels(row: Row, keys: Sequence[int], indices: Sequence[int], stages: Sequence[BitonicStage]) -> list[Any]:
    """`keys` and `indices` are the entries before the first stage."""
    control = alt.binding_range(min=0, max=len(stages), step=1, name="stage ")
    slider = alt.param(name=STAGE_SLIDER, value=0, bind=control)
    x = (
        alt.X("stage:Q", title="stage")
        .scale(domain=[-0.5, len(stages) + 0.5], nice=False)
        .axis(tickMinStep=1, format="d")
    )
    band = marks([(at - 0.5, at + 0.5, at) for at in range(len(stages) + 1)], "stage stop number")
    band = band.mark_rect(color=WINNER, opacity=0.2).encode(x=x, x2="stop:Q")
    band = band.transform_filter(_AT_THE_SLIDER)
    width = len(_pairs(stages[0])) * 2
    if width <= _MAX_WIRES:
        network = panel(band + _comparators(stages, x, width), "The network", max(60, 7 * width))
    else:
        swaps = marks([(at, len(stage.exchanges)) for at, stage in enumerate(stages, 1)], "stage swaps")
        bars = swaps.mark_bar(color=ACTIVE, size=min(24, 0.7 * WIDTH / (len(stages) + 1))).encode(x=x, y="swaps:Q")
        network = panel(band + bars, f"The network's {width:,} wires, as swaps per stage", 80)
    return [network, _entries(row, keys, indices, stages, width).add_params(slider)]


def _pairs(stage: BitonicStage) -> list[tuple[int, int]]:
    width = len(stage.keys) * (2 if stage.kind == "fold" else 1)
    return [(low, low ^ stage.mask) for low in range(width) if low < low ^ stage.mask]


def _comparators(stages: Sequence[BitonicStage], x: alt.X, width: int) -> Any:
    legend = {"swapped": ACTIVE, "left as it was": "#9aa1a9"}
    lines, ends = [], dict.fromkeys(range(width), len(stages) + 0.5)
    for at, stage in enumerate(stages, 1):
        abreast = 1 << stage.mask.bit_length() - 1  # comparators that overlap, and so are set side by side
        for low, high in _pairs(stage):
            across = round(at + 0.8 * ((low % abreast + 0.5) / abreast - 0.5), 3)
            lines.append((across, low, high, list(legend)[(low, high) not in stage.exchanges]))
            if stage.kind == "fold":
                ends[high] = across
    y = alt.Y("position:Q", title="position").scale(domain=[-0.5, width - 0.5], reverse=True, nice=False)
    y = y.axis(values=list(range(0, width, 4)), format="d")
    wires = marks([(-0.5, end, wire) for wire, end in ends.items()], "stage stop position")
    comparators = marks(lines, "stage position other role").encode(x=x, y=y, color=colours(legend))
    dots = comparators.mark_circle(size=12, opacity=1)
    return (
        wires.mark_rule(color="#d9dde2").encode(x=x, x2="stop:Q", y=y)
        + comparators.mark_rule().encode(y2="other:Q")
        + dots
        + dots.transform_calculate(position="datum.other")
    )


def _entries(row: Row, keys: Sequence[int], indices: Sequence[int], stages: Sequence[BitonicStage], width: int) -> Any:
    """A bar's height is its key's rank, which draws NaN and infinities as well as any number."""
    rank: dict[int, float] = {
        key: at for at, key in enumerate(sorted({k for k, i in zip(keys, indices, strict=True) if i >= 0}), 1)
    }
    spell = row.speller(rank)
    group, winners = ceil_div(width, _MAX_BARS), set(row.winners)
    if group > 1:  # the best of each group are all near the top, where a log scale tells them apart
        rank = {
            key: round(len(rank) * (1 - math.log(len(rank) + 1 - at, len(rank) + 1)), 1) for key, at in rank.items()
        }
    states = [(keys, indices), *((stage.keys, stage.indices) for stage in stages)]
    lines = []
    for at, state in enumerate(states):
        entries = list(zip(*state, strict=True))
        for first in range(0, len(entries), group):
            held = [(key, index in winners, index) for key, index in entries[first : first + group] if index >= 0]
            if held:
                key, wins, index = max(held)
                lines.append((at, first, rank[key], spell(key), index, "winner" if wins else "the rest"))
    bars = marks(lines, "number position rank value index role").mark_bar()
    bars = bars.transform_filter(_AT_THE_SLIDER).encode(
        x=alt.X("position:O")
        .scale(domain=list(range(0, width, group)))
        .axis(labelAngle=0, values=list(range(0, width, 1 if width <= _MAX_WIRES else width // 16))),
        y=alt.Y("rank:Q", title="rank, best on top")
        .scale(domain=[0, len(rank)], nice=False)
        .axis(labels=False, ticks=False),
        color=colours({"winner": WINNER, "the rest": REST}),
        tooltip=["value:N", "index:Q"],
    )
    notes = [(0, "Stage 0 is before the network. Move the slider below, or click it and use the arrow keys.")]
    notes += [(at, _in_words(at, stage)) for at, stage in enumerate(stages, 1)]
    note = marks(notes, "number note").mark_text(align="left", x=0, y=-10, color=INK, fontSize=12)
    note = note.encode(text="note:N").transform_filter(_AT_THE_SLIDER)
    shared = f", the best of each {group}" if group > 1 else ""
    return panel(bars + note, f"The entries after the slider's stage{shared}", 110)


def _in_words(number: int, stage: BitonicStage) -> str:
    """What a stage compares. Its mask is the distance within a pair, or one less than the length of a mirrored run."""
    if stage.kind == "clean":
        action = "compares neighbours" if stage.mask == 1 else f"compares entries {stage.mask:,} apart"
    else:
        action = f"compares each run of {stage.mask + 1:,} with its mirror image"
    if stage.kind == "fold":
        action += " and keeps the better half"
    return f"Stage {number} {action}: {counted(len(stage.exchanges), 'swap')}."
