"""The searches and proofs, which need no GPU, and the conclusions from them."""

import functools
import random

import pandas as pd
import torch

from topklab.core.device import Device
from topklab.core.keys import DTYPES, dtype_name
from topklab.kernels.atomic.schedules import shuffled
from topklab.kernels.atomic.stepper import Cascade
from topklab.lab.bench.measure import Progress, no_progress
from topklab.lab.check.report import spell
from topklab.lab.display import Prose, Table
from topklab.lab.published import cascade
from topklab.lab.published.streaming import published_streaming
from topklab.lab.studies.soundness import counter, planted, proofs, search
from topklab.lab.studies.soundness.cases import CORRECTED, PUBLISHED, STREAMING
from topklab.lab.studies.soundness.smallest import spell_result

# A counter so narrow that every length can be tried. Like a real stride, this is an odd number times a power of two.
NARROW_BITS, NARROW_STRIDE = 8, 48


class Reasoning:
    """The exhaustive searches and the proofs, each run on first use. A greater `depth` searches larger inputs."""

    def __init__(self, depth: int = 2, seed: int = 0, progress: Progress = no_progress) -> None:
        self.seed, self._bounds, self._progress = seed, search.bounds_to(depth), progress

    def example(self) -> pd.DataFrame:
        """The steps of one correct run under a random schedule, for `charts.soundness.schedules`."""
        keys = random.Random(self.seed).sample(range(1, 4), 3)
        machine = Cascade(((keys[0], keys[1]), (keys[2],)), threads=2, k=2)
        states, operations, _ = zip(*machine.steps(shuffled(self.seed)), strict=True)
        threads = tuple(operation.thread for operation in operations)
        return _drawn("one run", "", search.Run(machine, machine.start(), threads, states[-1].slots))

    @functools.cached_property
    def searches(self) -> list[search.Search]:
        done: list[search.Search] = []
        for bounds in self._bounds:
            self._progress(len(done), len(self._bounds), str(bounds))
            done.append(search.search(bounds))
        self._progress(len(done), len(done), "")
        return done

    @property
    def counterexamples(self) -> list[search.Search]:
        return [found for found in self.searches if found.counterexample]

    def search_table(self) -> Table:
        rows = [
            (
                "atomic variant" if bounds.peek else "as published",
                "the merge" if bounds.merge_only else "all",
                bounds.k,
                bounds.blocks,
                len(bounds.keys),
                ", ".join(map(str, bounds.keys)),
                f"{inputs:,}",
                f"{states:,}",
                f"{runs:.1e}",
                "NOT RIGHT" if counterexample else "all right",
            )
            for bounds, inputs, states, runs, counterexample in sorted(self.searches, key=lambda s: s.bounds.peek)
        ]
        sizes = ["k", "blocks", "threads a block", "their keys"]
        return Table(["filters", "steps", *sizes, "inputs", "states", "interleavings", "runs"], rows)

    def search_answer(self) -> Prose:
        if self.counterexamples:
            return Prose(
                *(
                    f"Wrong at {s.bounds}: {_outcome(s.counterexample)}"
                    for s in self.counterexamples
                    if s.counterexample
                )
            )
        states, runs = (sum(getattr(s, name) for s in self.searches) for name in ("states", "interleavings"))
        return Prose(
            f"All {runs:.1e} interleavings, through {states:,} states, end with the k greatest keys in order. "
            f"The searches reach k={max(bounds.k for bounds in self._bounds)}, "
            f"{max(bounds.blocks for bounds in self._bounds)} blocks, and "
            f"{max(max(bounds.keys) for bounds in self._bounds)} keys per thread, though not all at once."
        )

    @functools.cached_property
    def hunts(self) -> dict[str, search.Search]:
        """A search for each planted fault."""
        return planted.hunt()

    @property
    def escaped(self) -> list[str]:
        """The planted faults for which the search found no wrong run."""
        return [name for name, found in self.hunts.items() if not found.counterexample]

    def schedules(self) -> pd.DataFrame:
        runs = {name: found.counterexample for name, found in self.hunts.items() if found.counterexample}
        return pd.concat([_drawn(name, type(run.cascade).__doc__ or "", run) for name, run in runs.items()])

    def planted_answer(self) -> Prose:
        caught, most = len(self.hunts) - len(self.escaped), max(found.states for found in self.hunts.values())
        return Prose(
            f"The search catches {caught} of {len(self.hunts)} planted faults, visiting at most {most} states for one.",
            f"It misses: {', '.join(self.escaped)}." if self.escaped else "",
        )

    @functools.cached_property
    def proved(self) -> list[proofs.Proof]:
        if wrong := [dtype_name(dtype) for dtype in DTYPES if proofs.transcription_errors(dtype, self.seed)]:
            raise RuntimeError(f"the key formulas given to z3 differ from the code for {', '.join(wrong)}")
        return proofs.prove_all()

    @property
    def keys_refuted(self) -> list[str]:
        """The dtypes for which topklab's own keys are wrong."""
        wrong = (proof for proof in self.proved if proof.claim.about_topklab and proof.counterexample is not None)
        return list(dict.fromkeys(dtype_name(proof.dtype) for proof in wrong))

    def claims(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "claim": claim.text,
                "dtype": dtype_name(dtype),
                "result": "proved" if found is None else "refuted",
                "counterexample": "" if found is None else spell(found),
            }
            for claim, dtype, found in self.proved
        )

    def counterexample_table(self) -> Table:
        """Runs z3's counterexamples through the CPU models with k=1, to show that each gives a wrong result."""
        rows = []
        for claim, dtype, x in self.proved:
            if x is not None and (dtype == torch.float32 or claim is proofs.SENTINEL):
                # The lower key goes first. Of two zeros that one should win, as the lower index, and it then loses.
                x = cascade.values_of(tuple(sorted(cascade.keys_of(x))), dtype)
                rows.append((claim.text, dtype_name(dtype), spell(x), *_replayed(claim, x[None])))
        return Table(["refuted", "dtype", "z3's x", "run through our model of", "its top 1"], rows)

    def proofs_answer(self) -> Prose:
        refuted = {proof.claim for proof in self.proved if proof.counterexample is not None}
        ours = f"are WRONG for {', '.join(self.keys_refuted)}" if self.keys_refuted else "rank as the contract does"
        return Prose(
            f"topklab's keys {ours}: z3 covered every pair of bit patterns of {len(DTYPES)} dtypes, for the largest "
            f"and for the smallest. It refutes {len(refuted)} of the {len(proofs.CLAIMS)} claims."
        )

    @functools.cached_property
    def fates(self) -> pd.DataFrame:
        sizes = [(n, NARROW_BITS, NARROW_STRIDE) for n in range(1, 2**NARROW_BITS)]
        rows = [(size[0], counter.walked(*size), counter.predicted(*size)) for size in sizes]
        return pd.DataFrame(rows, columns=["n", "fate", "predicted"])

    def counter_answer(self, device: Device) -> Prose:
        agree, stride = int((self.fates.fate == self.fates.predicted).sum()), counter.published_stride(device)
        right, ends = (2**counter.PUBLISHED_BITS - limit for limit in counter.limits(counter.PUBLISHED_BITS, stride))
        return Prose(
            f"With {NARROW_BITS} bits and a stride of {NARROW_STRIDE}, running every loop agrees with the rule "
            f"at {agree} of {len(self.fates)} lengths.",
            f"On an {device.name} the stride is {stride:,}. By the same rule the published loop is right up to "
            f"2^32 - {right:,} elements. Past that its counter overflows and it reads some twice, so a winner can "
            f"appear twice. Past 2^32 - {ends:,} it never ends.",
        )


def _replayed(claim: proofs.Claim, x: torch.Tensor) -> tuple[str, str]:
    if claim is proofs.PADDING:
        return STREAMING, spell_result(published_streaming(x, 1))
    if claim is proofs.SENTINEL:
        return PUBLISHED, spell(cascade.simulate(x[0], 1))
    return CORRECTED, spell(cascade.simulate(x[0], 1, sentinel="lowest"))


def _outcome(run: search.Run) -> str:
    shares = " and ".join(str(list(share)) for share in run.cascade.shares)
    ending = "which is right" if run.got == run.expected else f"not {list(run.expected)}"
    return f"The threads have keys {shares}. The result is {list(run.got)}, {ending}."


def _drawn(name: str, rule: str, run: search.Run) -> pd.DataFrame:
    return pd.DataFrame(planted.timeline(run)).assign(run=name, rule=rule, outcome=_outcome(run))
