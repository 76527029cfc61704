"""Slots over time: a column for each moment, a line for each slot."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import altair as alt

from topklab.charts.traces.picture import INK, WIDTH, WINNER, colours, marks, panel, spread

MAX_MOMENTS = 13  # More columns would be too narrow for an index of eight digits.
MOST_MOMENTS = MAX_MOMENTS  # Its name in release 0.1.0.
_MAX_SLOTS = 16  # More lines would not fit on a screen together with the picture's other panels.
_DIGIT_WIDTH = 6  # in pixels, in a cell's font
_LEGEND = {
    "a winner arrives": WINNER,
    "a winner stays": "#f8e0ab",
    "a loser arrives": "#8cc3e6",
    "a loser stays, to be dropped later": "#e8eaed",
}


class Moment(NamedTuple):
    label: str
    held: Sequence[Any]  # by slot, anything that tells entries apart; None in an empty slot


def over_time(
    moments: Sequence[Moment], wins: Callable[[Any], bool], spell: Callable[[Any], str], title: str, axis: str
) -> Any:
    """An entry arrives if the column to its left does not hold it. Long entries get fewer and wider columns."""
    depth = max(len(moment.held) for moment in moments)
    longest = max((len(spell(entry)) for entry in shown_entries(moments)), default=1)
    columns = min(MAX_MOMENTS, WIDTH // (_DIGIT_WIDTH * longest))
    shown, slots = spread(moments, columns), spread(range(depth), _MAX_SLOTS)
    lines, labels, before = [], list[str](), set[Any]()
    for label, held in shown:
        while label in labels:  # equal labels would share a column
            label += "\N{ZERO WIDTH SPACE}"
        labels.append(label)
        for slot in slots:
            if slot < len(held) and (entry := held[slot]) is not None:
                lines.append((label, slot, spell(entry), list(_LEGEND)[2 * (not wins(entry)) + (entry in before)]))
        before = set(held)
    base = marks(lines, "moment slot entry role").encode(
        x=alt.X("moment:N", title=axis)
        .scale(domain=labels)
        .axis(labelAngle=0, labelFontSize=10, ticks=False, domain=False),
        y=alt.Y("slot:O").scale(domain=slots).axis(ticks=False, domain=False),
        tooltip=[alt.Tooltip("moment:N", title="step"), "slot:O", "entry:N", alt.Tooltip("role:N", title="what it is")],
    )
    cells = base.mark_rect(stroke="white").encode(color=colours(_LEGEND))
    cut = [f"{len(shown)} of {len(moments):,} steps"] * (len(shown) < len(moments))
    cut += [f"{len(slots)} of {depth:,} slots"] * (len(slots) < depth)
    title += f" (showing {' and '.join(cut)})" if cut else ""
    chart = panel(
        cells + base.mark_text(fontSize=10, color=INK).encode(text="entry:N"), title, max(30, 17 * len(slots))
    )
    return chart.properties(width=min(WIDTH, max(110, _DIGIT_WIDTH * longest) * len(shown)))


def shown_entries(moments: Sequence[Moment]) -> list[Any]:
    """The entries in the slots that `over_time` draws, at any of the moments."""
    slots = spread(range(max(len(moment.held) for moment in moments)), _MAX_SLOTS)
    return [held[slot] for _, held in moments for slot in slots if slot < len(held) and held[slot] is not None]


def of_indices(label: str, indices: Sequence[int]) -> Moment:
    return Moment(label, [None if index < 0 else index for index in indices])


def arrivals(moments: Sequence[Moment]) -> list[int]:
    """How many entries each moment holds that the one before did not."""
    held = [set(), *({*moment.held} - {None} for moment in moments)]
    return [len(now - before) for before, now in itertools.pairwise(held)]
