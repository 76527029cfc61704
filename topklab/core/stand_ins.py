"""What ran on the CPU in the place of a GPU's kernels. `topklab.check` listens, so that its verdict can say so."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple

Kind = Literal["model", "twin", "emulator", "interpreter"]


class StandIn(NamedTuple):
    kind: Kind
    name: str  # of the variant, or of the twin's operator


_HEARD: ContextVar[set[StandIn] | None] = ContextVar("stand_ins", default=None)


def announce(kind: Kind, name: str) -> None:
    if (heard := _HEARD.get()) is not None:
        heard.add(StandIn(kind, name))


@contextmanager
def listening() -> Iterator[set[StandIn]]:
    heard: set[StandIn] = set()
    token = _HEARD.set(heard)
    try:
        yield heard
    finally:
        _HEARD.reset(token)
