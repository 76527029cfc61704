"""The published kernels that topklab has versions of, by their names as peers."""

from topklab.lab.bench.peers.original import Original
from topklab.lab.bench.peers.pytorch import RADIX, RADIX_DETERMINISTIC, REGISTER
from topklab.lab.bench.peers.triton_kernels import TRITON_KERNELS

ORIGINALS: dict[str, Original] = {one.name: one for one in (REGISTER, RADIX, RADIX_DETERMINISTIC, TRITON_KERNELS)}
