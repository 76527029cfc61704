"""The ladder's kernels, as objects that work wherever a variant does."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from topklab.core.errors import UnsupportedError
from topklab.dispatch.registry import add_pinned, pinned
from topklab.kernels.variant import Variant
from topklab.lab.display import Source
from topklab.lab.fork.sources import freeze
from topklab.lab.fork.variant import forked_variant
from topklab.lab.studies.ladder import launch


@dataclass(frozen=True)
class Rung:
    """One kernel of the ladder. Pass it to `topklab.check`, or as `variant=`. Without a GPU it runs in the emulator."""

    name: str
    idea: str  # what it adds to the rung below
    files: tuple[str, ...]  # those that the rung below does not have

    def source(self) -> Source:
        """The files that are new in this rung."""
        return _source_of(self.files)

    def pin(self) -> str:
        """As `Fork.pin`. A rung thus stays out of `topklab.variants()`, and so out of dispatch and autotuning."""
        every_file = freeze(launch.KERNELS, "CUDA C++")
        # With the other rungs' kernels among its files, `check` would report that no input had launched those.
        texts = tuple(
            (path, text) for path, text in every_file.texts if path.suffix != ".cu" or path.name in self.files
        )
        frozen = dataclasses.replace(every_file, texts=texts)
        name = f"{self.name}@ladder@{frozen.digest}"
        if name not in pinned():
            variant = forked_variant(self._variant(), self.name, "CUDA C++", frozen)
            add_pinned(name, dataclasses.replace(variant, summary=self.idea))
        return name

    def _variant(self) -> Variant:
        return Variant(
            name=self.name,
            summary=self.idea,
            limits=f"contiguous rows, k <= {launch.MAX_K}",
            plan=functools.partial(launch.plan, self.name),
            validate=functools.partial(launch.validate, self.name),
            program=functools.partial(launch.program, self.name),
            trace=_no_records,
            model=_no_records,
            options=("sorted=False", "index_dtype"),
            dtypes=(torch.float32,),
        )


def _no_records(*_: Any) -> NoReturn:
    raise UnsupportedError('the ladder\'s kernels record no steps; profile one, or trace variant="sieve"')


RUNGS = (
    Rung("full_select", "radix select to the end", ("full_select.cu", "radix_select.cuh")),
    Rung("early_stop", "stop once the survivors fit", ("early_stop.cu",)),
    Rung("quick_test", "guess the bound, and compare values", ("quick_test.cu", "guess.cuh", "quick_filter.cuh")),
    Rung(launch.SPLIT, "share a row among blocks", ("split.cu", "merge.cu")),
)


def shared_source() -> Source:
    """The header that all the rungs include."""
    return _source_of(("common.cuh",))


def _source_of(files: tuple[str, ...]) -> Source:
    return Source({name: (launch.KERNELS / name).read_text("utf-8") for name in files})
