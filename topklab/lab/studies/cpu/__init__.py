"""What does topklab cost on CPU tensors, as a multiple of torch's own time? `topklab record cpu` measures it."""

from topklab.lab.studies.cpu.findings import CpuTimes
from topklab.lab.studies.cpu.recording import record

__all__ = ["CpuTimes", "record"]
