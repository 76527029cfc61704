"""What to measure, from the names that a user gives on the command line or in a notebook."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from topklab.dispatch.registry import registry
from topklab.lab.bench.contestants import PEERS
from topklab.lab.bench.distributions import DISTRIBUTIONS, applies, real_logits
from topklab.lab.bench.workloads import Workload, select

Names = str | Iterable[str]  # a string holds names with spaces between them


@dataclass(frozen=True)
class Settings:
    workloads: tuple[Workload, ...]
    distributions: tuple[str, ...]
    variants: tuple[str, ...]
    peers: tuple[str, ...]
    seed: int

    @classmethod
    def of(
        cls, workloads: Names = (), distributions: Names = (), variants: Names = (), peers: Names = (), seed: int = 0
    ) -> "Settings":
        """By default every standard workload on every distribution, beside torch. Unknown names raise ValueError."""
        return cls.over(select(words(workloads)), distributions, variants, peers, seed)

    @classmethod
    def over(cls, shapes: list[Workload], distributions: Names, variants: Names, peers: Names, seed: int) -> "Settings":
        """As `of`, for workloads that are already made."""
        if not 0 <= seed < 2**63:
            raise ValueError(f"the seed must be from 0 to 2**63 - 1, not {seed}")
        values = known("distribution", words(distributions) or ["all"], DISTRIBUTIONS)
        shapes = [shape for shape in shapes if any(applies(name, shape) for name in values)]
        if not shapes:
            raise ValueError(
                "none of these workloads takes these distributions: integers are only normal, and real logits have "
                f"rows of {real_logits().shape[1]}"
            )
        return cls(
            tuple(shapes),
            values,
            known("variant", words(variants), registry()),
            known("peer", ["torch", *words(peers)], PEERS),
            seed,
        )


def words(names: Names) -> list[str]:
    """The single names in a string or in a list of strings."""
    return (names if isinstance(names, str) else " ".join(names)).split()


def known(kind: str, names: list[str], choices: Collection[str]) -> tuple[str, ...]:
    """The choices that `names` asks for, in the order of `choices`. The name `all` stands for all of them."""
    for name in names:
        if name not in (*choices, "all"):
            raise ValueError(f"unknown {kind} {name!r}; give `all` or any of {', '.join(choices)}")
    return tuple(name for name in choices if name in names or "all" in names)


def sizes(name: str, given: Names | int) -> list[int]:
    """The positive whole numbers that the parameter `name` lists, each once and in ascending order."""
    listed = words(str(given) if isinstance(given, int | str) else map(str, given))
    if not listed or not all(word.isdecimal() and int(word) for word in listed):
        raise ValueError(f"{name} takes positive whole numbers with spaces between them, not {given!r}")
    return sorted(set(map(int, listed)))
