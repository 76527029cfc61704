"""Kernels that keep a running top k while they walk the row: streaming, the tile kernels, and a user's own."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from topklab.charts.traces import slots, values
from topklab.charts.traces.picture import Picture, Row, counted
from topklab.core.trace import Snapshot
from topklab.kernels.heuristic.records import PartsMerged, TileFolded
from topklab.kernels.streaming.records import RunningTop


def draw_streaming(row: Row) -> Picture:
    steps = row.of(RunningTop)
    first = [step for step in steps if step.sweep == 0]
    moments = [slots.of_indices(str(step.start), step.indices) for step in first]
    caption = f"The walk goes from right to left, and merges {counted(len(first), 'block')} into a running top k. "
    caption += _churn(moments, "block")
    if steps[-1].sweep:
        caption += f" That is the first of {steps[-1].sweep + 1} sweeps, each of which finds the next winners."
    chart = _indices(row, moments, "The indices held after each block", "the block's first column, in the walk's order")
    return Picture(row, caption, [*values.panels(row, cuts=_inside(row, [step.start for step in first])), chart])


def draw_tiles(row: Row) -> Picture:
    tiles, merges = row.of(TileFolded), row.of(PartsMerged)
    if merges:
        ends = {tile.part: tile for tile in tiles}
        origins = Counter(part for part in merges[0].origins if part >= 0)
        shown = sorted(sorted(ends, key=lambda part: -origins[part])[: slots.MAX_MOMENTS - 1])
        moments = [slots.of_indices(f"part {part}", ends[part].best) for part in shown]
        moments.append(slots.of_indices("merged", row.winners))
        caption = (
            f"{counted(len(ends), 'program')} share the row's {counted(len(tiles), 'tile')}, and a second launch "
            f"merges their results. The winners come from {counted(len(origins), 'part')}, at most "
            f"{max(origins.values())} from any one."
        )
        some = f"{len(shown)} of {len(ends):,} parts, those with winners first" if len(shown) < len(ends) else ""
        chart = _indices(row, moments, "The indices that each part hands to the merge", some)
        cuts = list({tile.part: tile.start for tile in reversed(tiles)}.values())
    else:
        moments = [slots.of_indices(str(tile.start), tile.best) for tile in tiles]
        caption = (
            f"One program folds {len(tiles):,} tiles of {tiles[0].stop:,} columns into a running top k, from left to "
            f"right. {_churn(moments, 'tile')}"
            if len(tiles) > 1
            else f"One tile spans all {counted(row.length, 'column')}, so there is no loop and nothing to merge."
        )
        chart = _indices(row, moments, "The indices held after each tile", "the tile's first column")
        cuts = [tile.start for tile in tiles]
    return Picture(row, caption, [*values.panels(row, cuts=_inside(row, cuts)), chart])


def draw_snapshots(row: Row) -> Picture:
    moments = [slots.of_indices(str(step.label), step.indices) for step in row.of(Snapshot)]
    caption = f"The kernel recorded {counted(len(moments), 'step')}. {_churn(moments, 'step')}"
    return Picture(row, caption, [*values.panels(row), _indices(row, moments, "The indices held after each step", "")])


def draw_result(row: Row) -> Picture:
    kinds = Counter(type(step).__name__ for step in row.steps)
    recorded = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
    caption = f"The steps ({recorded}) have no picture; frames() lists them." if kinds else "No step was recorded."
    result = _indices(row, [slots.of_indices("result", row.winners)], "The indices returned", "")
    return Picture(row, caption, [*values.panels(row), result])


def _indices(row: Row, moments: Sequence[slots.Moment], title: str, axis: str) -> Any:
    return slots.over_time(moments, set(row.winners).__contains__, str, title, axis)


def _inside(row: Row, columns: Sequence[int]) -> list[int]:
    return [column for column in columns if 0 < column < row.length]


def _churn(moments: Sequence[slots.Moment], noun: str) -> str:
    arrivals = slots.arrivals(moments)
    kept = len({*moments[-1].held} - {None})
    dropped, idle = sum(arrivals) - kept, arrivals.count(0)
    return (
        f"The slots admit {counted(sum(arrivals), 'element')} and push {f'{dropped:,}' if dropped else 'none'} out "
        "again. "
        + (f"Nothing new comes from {counted(idle, noun)}." if idle else f"Every {noun} brings something new.")
    )
