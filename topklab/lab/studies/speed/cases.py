"""What the speed study measures. Its standard workloads are those of `topklab measure`, in bench/workloads.py."""

from typing import NamedTuple

from topklab.lab.bench.settings import Names, Settings, words


class Cases(NamedTuple):
    """Every contestant on every workload and distribution. The names are kept as the user gave them.

    An empty list stands for the defaults in a live run, and for all that a stored run has.
    """

    workloads: list[str]
    distributions: list[str]
    variants: list[str]
    peers: list[str]


def list_cases(workloads: Names = (), distributions: Names = (), variants: Names = (), peers: Names = ()) -> Cases:
    """The cases with these names. An unknown name raises ValueError.

    Args:
        workloads: sets such as `wide`, regimes such as `few`, or shapes such as `64x151936,k=50`. By default all.
        distributions: such as `normal logits`. By default all.
        variants, peers: who is timed beside the engine, torch and the floor, by name or `all`.
    """
    cases = Cases(words(workloads), words(distributions), words(variants), words(peers))
    Settings.of(*cases)  # checks the names
    return cases
