"""What a tooltip calls each column of the studies' tables, and how it spells the figures. Not for notebooks."""

from collections.abc import Iterable

import altair as alt
import pandas as pd

_MICROSECONDS, _RATIO, _COUNT = ",.1f", ".2f", ",d"
_OTHER_NUMBER = ",.4~r"
# A column's title and number format. One that is not listed keeps its own name, with spaces for underscores.
_COLUMNS = {
    "microseconds": ("median time, µs", _MICROSECONDS),
    "low": ("first quartile, µs", _MICROSECONDS),
    "high": ("third quartile, µs", _MICROSECONDS),
    "floors": ("time / the floor's", _RATIO),
    "share": ("speed / the floor's", ".1%"),
    "peer": ("fastest peer", ""),
    "peer_microseconds": ("its median time, µs", _MICROSECONDS),
    "over_peer": ("the engine's speed / that peer's", _RATIO),
    "over_torch": ("speed / torch.topk's", _RATIO),
    "gpu": ("GPU", ""),
    "change": ("change in time against CUB", "+.1%"),
    "speed": ("speed / CUB's", _RATIO),
    "cub": ("CUB's median time, µs", _MICROSECONDS),
    "millions": ("atomics on shared memory, millions", _OTHER_NUMBER),
    "contestant_rival": ("fastest other contestant", ""),
    "lead": ("the engine's speed / the best other's", _RATIO),
    "admitted": ("inside the gate", ""),
    "cost": ("extra time for determinism", "+.1%"),
    "size": ("shape", ""),
    "over_best": ("time / the best candidate's", _RATIO),
    "implementation": ("what ran", ""),
    "slots": ("slots that vector reads need", _COUNT),
    "ratio": ("time with vectors / with scalars", _RATIO),
    "scalar": ("with scalar reads, µs", _MICROSECONDS),
    "vector": ("with vector reads, µs", _MICROSECONDS),
    "first": ("from n", _COUNT),
    "last": ("up to n", _COUNT),
    "differ": ("rows that differ", _COUNT),
    "kinds": ("faults", ""),
    "code": ("whose code", ""),
    "holds": ("the contenders hold", ""),
    "mass": ("share of the probability that is kept", ".1%"),
    "speed_up": ("our speed / PyTorch's", _RATIO),
}
_DRAWING_AIDS = ("label", "own")  # these only steer the drawing, and repeat what other columns say


def tooltips(table: pd.DataFrame, columns: Iterable[str]) -> list[alt.Tooltip]:
    """The tooltip encoding that shows these columns of the table."""
    return [_tooltip(table[column]) for column in columns if column not in _DRAWING_AIDS]


def _tooltip(column: pd.Series) -> alt.Tooltip:
    name = str(column.name)
    usual_format = _COUNT if pd.api.types.is_integer_dtype(column) else _OTHER_NUMBER
    title, number_format = _COLUMNS.get(name, (name.replace("_", " "), ""))
    if pd.api.types.is_any_real_numeric_dtype(column):
        return alt.Tooltip(f"{name}:Q", title=title, format=number_format or usual_format)
    return alt.Tooltip(f"{name}:N", title=title)
