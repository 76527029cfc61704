"""The process that ncu profiles: `python -m topklab.lab.profile.ncu_target JOBS GPU` runs each job once."""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import torch

from topklab.calls.operator import Inputs, Output
from topklab.runtime.launcher import Launch
from topklab.runtime.nvrtc import CudaSource
from topklab.runtime.program import Program, addresses_of

# ncu lists all launches in one table. A launch of this kernel shows where one job ends and the next begins.
SEPARATOR = CudaSource.of(Path(__file__).with_name("separator.cu"), "topklab_end_of_job")


class Job(NamedTuple):
    """One call. It carries the program itself, since a new process knows no fork or registered function."""

    program: Program
    pieces: Any
    inputs: Inputs
    outputs: tuple[Output, ...]


def main(jobs_file: str, gpu: str) -> None:
    torch.cuda.set_device(int(gpu))
    separate = Launch(SEPARATOR, "i", grid=1, threads=1)
    for job in torch.load(jobs_file, weights_only=False):  # The parent process has just written this file.
        runner = job.pieces.load(job.program) if job.pieces else job.program.load()
        outputs = (torch.empty(output.shape, dtype=output.dtype, device="cuda") for output in job.outputs)
        tensors = (*job.inputs, *outputs)
        runner(tensors, addresses_of(tensors))  # The first run compiles and loads.
        torch.cuda.synchronize()
        torch.cuda.profiler.start()
        runner(tensors, addresses_of(tensors))
        separate(0)
        torch.cuda.synchronize()
        torch.cuda.profiler.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
