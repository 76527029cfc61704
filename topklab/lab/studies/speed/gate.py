"""PyTorch's own CuTe DSL kernels, on the workloads that torch 2.13 sends to them instead of to aten."""

import dataclasses

import pandas as pd
import torch

from topklab.core.device import H100
from topklab.integrations.policies import Call, Operand, published
from topklab.lab.bench.peers import pytorch
from topklab.lab.bench.results import KEY
from topklab.lab.display import Prose, Table
from topklab.lab.studies.speed.words import count, mean_factor, time_of


class Gate:
    """`cases` has a row for each case inside the gate in which aten, PyTorch's kernel and the engine were all timed."""

    def __init__(self, timed: pd.DataFrame, sms: int) -> None:
        device = dataclasses.replace(H100, sms=sms)  # The gate asks nothing else of the GPU.
        chosen = [f"torch_{published(_call(case), device)}" for case in timed.itertuples()]
        theirs = timed[timed.contestant == pd.Series(chosen, timed.index, dtype=object)]
        others = {"aten": timed[timed.implementation == "aten"], "engine": timed[timed.role == "engine"]}
        self.cases = theirs[[*KEY, "contestant", "microseconds"]]
        for name, part in others.items():
            self.cases = self.cases.merge(part[[*KEY, "microseconds"]].rename(columns={"microseconds": name}), on=KEY)

    def in_words(self) -> Prose:
        """Nothing, if no case ran."""
        if self.cases.empty:
            return Prose()
        theirs = self.cases.microseconds
        return Prose(
            f"From version {pytorch.VERSION}, torch has kernels of its own for some shapes. "
            f"On the {count(len(theirs), 'workload')} inside its gate they are "
            f"{mean_factor(self.cases.aten / theirs)} as fast as aten, and "
            f"topklab.topk is {mean_factor(theirs / self.cases.engine)} as fast as they are."
        )

    def table(self) -> Table:
        header = ["µs, sorted", "PyTorch's kernel", "its time", "aten", "topklab", "it vs aten", "topklab vs it"]
        rows = [
            [
                case.workload,
                case.contestant,
                *map(time_of, (case.microseconds, case.aten, case.engine)),
                f"{case.aten / case.microseconds:.2f}x",
                f"{case.microseconds / case.engine:.2f}x",
            ]
            for case in self.cases.itertuples()
        ]
        return Table(header, rows)


def _call(case: pd.Series) -> Call:
    shape = (case.rows, case.n) if case.dim == -1 else (case.n, case.rows)
    return Call(Operand(shape, getattr(torch, case.dtype)), case.k, case.dim, case.largest, case.sorted)
