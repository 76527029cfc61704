"""A GPU as plain data, so that every plan can be made and tested without one."""

from dataclasses import dataclass

PORTABLE_CLUSTER_BLOCKS = 8  # Every whole GPU that has clusters can run those of this size.
# A block of 1024 threads takes all the registers of an SM. A GPC seldom has a whole number of large clusters' worth of
# SMs, so some larger clusters of such blocks would have to wait for a second wave.
MAX_CLUSTER_OF_LARGEST_BLOCKS = 2


@dataclass(frozen=True)
class Device:
    name: str
    sms: int
    capability: tuple[int, int]
    shared_per_block: int  # bytes, with the opt-in above 48 KiB
    shared_per_sm: int
    threads_per_sm: int
    l2_bytes: int
    vendor: str = "cuda"
    max_cluster_blocks: int = PORTABLE_CLUSTER_BLOCKS  # For an installed GPU, this is the driver's answer.

    @property
    def arch(self) -> str:
        return "sm_{}{}".format(*self.capability)

    @property
    def has_clusters(self) -> bool:
        return self.vendor == "cuda" and self.capability >= (9, 0)

    @property
    def largest_cluster(self) -> int:
        return self.max_cluster_blocks if self.has_clusters else 1


H100 = Device("NVIDIA H100 80GB HBM3", 132, (9, 0), 227 << 10, 228 << 10, 2048, 50 << 20, max_cluster_blocks=16)
A100 = Device("NVIDIA A100", 108, (8, 0), 163 << 10, 164 << 10, 2048, 40 << 20)
L4 = Device("NVIDIA L4", 58, (8, 9), 99 << 10, 100 << 10, 1536, 48 << 20)
