"""A cache of prepared calls. Checking, planning and loading take far longer than a launch, so each is done once."""

from collections import OrderedDict
from typing import Any

_MAX_CALLS = 8192

# The key is a call's kind: its operator and request, and each input's shape, strides, dtype, device and alignment.
# The shortcuts to those calls are kept here too, under keys of their own.
CALLS: OrderedDict[tuple[Any, ...], Any] = OrderedDict()


def remember(kind: tuple[Any, ...], call: Any) -> None:
    """A full cache drops its oldest entry alone. Dropping them all at once would pause the program."""
    if len(CALLS) >= _MAX_CALLS:
        CALLS.popitem(last=False)
    CALLS[kind] = call


def forget_plans() -> None:
    """Make every later call plan anew."""
    CALLS.clear()
