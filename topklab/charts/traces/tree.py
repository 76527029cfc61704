"""A reduction: the tree of merges, with the paths that the winners take through it."""

import itertools
from collections import Counter
from collections.abc import Sequence

import altair as alt

from topklab.charts.traces.picture import REST, WIDTH, WINNER, Picture, Row, colours, counted, marks, panel, spread
from topklab.kernels.reduce.records import Merge, ThreadSlots

_MAX_NODES = 128  # in one level; more dots would run together
_MAX_PATHS = 32  # of winners; more would colour the whole tree
_LABEL_WIDTH = 100  # in pixels: how much wider the levels' names are than an axis of numbers
_VIAS = {
    "registers": "in registers",
    "shuffle": "by shuffle",
    "shared": "in shared memory",
    "global": "in global memory",
}
_LEGEND = {"a list that holds a winner": WINNER, "other lists": REST}


def draw(row: Row) -> Picture:
    read = row.of(ThreadSlots)
    merges = [list(level) for _, level in itertools.groupby(row.of(Merge), lambda merge: merge.level)]
    levels: list[Sequence[ThreadSlots | Merge]] = [read, *merges]
    names = [f"read: {counted(len(read), 'list')}"]
    names += [f"{_VIAS[level[0].via]} ({at}): {len(level):,}" for at, level in enumerate(merges, 1)]
    drawn = set(spread(row.winners, _MAX_PATHS))
    wins, other = _LEGEND

    def place(level: int, node: int) -> tuple[float, str]:
        return round((node + 0.5) / len(levels[level]), 4), names[level]

    def parent(level: int, node: int) -> int:
        """Neighbours merge, but the parts of a split row are dealt out to the threads of the second launch."""
        above = len(merges[level])
        return node % above if merges[level][0].via == "global" else node * above // len(levels[level])

    nodes, edges = [], []
    for level, lists in enumerate(levels):
        holders = [node for node, held in enumerate(lists) if not drawn.isdisjoint(held.indices)]
        for role, numbers in ((other, spread(range(len(lists)), _MAX_NODES)), (wins, holders)):
            nodes += [(*place(level, node), lists[node].thread, role) for node in numbers]
            if level < len(merges):
                edges += [(*place(level, node), *place(level + 1, parent(level, node)), role) for node in numbers]

    x = alt.X("x:Q", axis=None).scale(domain=[0, 1])
    y = alt.Y("level:N", title=None).scale(domain=names[::-1]).axis(ticks=False, domain=False, labelPadding=8)
    lines = marks(edges, "x level to_x to_level role").mark_rule().encode(x2="to_x:Q", y2="to_level:N")
    dots = marks(nodes, "x level thread role").mark_circle(size=30, opacity=1).encode(tooltip=["thread:Q"])
    chart = alt.layer(*(layer.encode(x=x, y=y, color=colours(_LEGEND)) for layer in (lines, dots)))
    cut = [f"at most {_MAX_NODES} lists a level"] * (len(read) > _MAX_NODES)
    cut += [f"{len(drawn)} of the winners"] * (len(drawn) < len(row.winners))
    title = "The lists left after each level, from the bottom up" + (f" (showing {' and '.join(cut)})" if cut else "")
    return Picture(row, _caption(row, read, merges), [panel(chart, title, 30 * len(levels), WIDTH - _LABEL_WIDTH)])


def _caption(row: Row, read: list[ThreadSlots], merges: list[list[Merge]]) -> str:
    threads, winners = len({held.thread for held in read}), set(row.winners)
    sources = sum(not winners.isdisjoint(held.indices) for held in read)
    vias = ", ".join(f"{count} {_VIAS[via]}" for via, count in Counter(level[0].via for level in merges).items())
    return f"The row is read by {counted(threads, 'thread')} into {counted(len(read), 'sorted list')}. " + (
        f"Merging takes {counted(len(merges), 'level')}: {vias}. The winners start in {counted(sources, 'list')}."
        if merges
        else "There is nothing to merge."
    )
