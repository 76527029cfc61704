"""What each filter keeps of real logits, by the float64 reference. It needs no GPU."""

from typing import Any

import numpy as np
import pandas as pd

from topklab.lab.bench.distributions import real_logits
from topklab.lab.display import Table
from topklab.lab.studies.sampling.cases import PROMPTS, TOP_K, TOP_P
from topklab.lab.studies.sampling.reference import probabilities

MIN_P = 0.05
_POINTS_PER_CURVE = 120  # They are spaced evenly on the chart's logarithmic axis. All ranks would take megabytes.


def spelled(keywords: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in keywords.items()) or "none"


class Filters:
    """Each filter alone, on three of distilgpt2's prompts.

    `table` has the probability at some ranks of each prompt's tokens. A row with a `filter` is the last token that this
    filter keeps, and its `mass` is the share of the probability up to there.
    """

    def __init__(
        self, temperature: float = 1.0, top_k: int = TOP_K, top_p: float = TOP_P, min_p: float = MIN_P
    ) -> None:
        if not temperature > 0:
            raise ValueError(f"the picture needs a temperature above 0, not {temperature}")
        filters: list[dict[str, Any]] = [{"top_k": top_k}, {"top_p": top_p}, {"min_p": min_p}]
        points = []
        for row, prompt in PROMPTS.items():
            logits = real_logits()[row]
            chances = probabilities(logits, temperature).sort(descending=True).values
            on_curve = np.unique(np.geomspace(1, int(chances.count_nonzero()), _POINTS_PER_CURVE).round()).astype(int)
            cuts = [(spelled(one), int(probabilities(logits, temperature, **one).count_nonzero())) for one in filters]
            for name, rank in [*(("", rank) for rank in on_curve), *cuts]:
                points.append((f"“{prompt}”", name, rank, float(chances[rank - 1]), float(chances[:rank].sum())))
        self.table = pd.DataFrame(points, columns=["prompt", "filter", "rank", "probability", "mass"])

    def kept(self) -> Table:
        """How many tokens each filter keeps, and their share of the probability."""
        cuts = self.table[self.table["filter"] != ""]
        rows = [
            [prompt, *(f"{rank:,} ({mass:.1%})" for rank, mass in zip(part["rank"], part.mass, strict=True))]
            for prompt, part in cuts.groupby("prompt", sort=False)
        ]
        return Table(["tokens kept (their mass), after", *cuts["filter"].unique()], rows)
