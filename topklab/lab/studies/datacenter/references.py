"""The times of the proposal's own code, which the study compares its runs with. No command here can remake them."""

import pandas as pd

from topklab.lab.studies.datacenter.kernels import AS_PUBLISHED

# From NVIDIA/cccl issue 8274, which gives neither the array's length nor its values: CUB's microseconds, and the
# cascade's change in time in percent, by k.
WORKSTATION = "RTX PRO 6000"
PUBLISHED_KS = (2, 4, 8, 16, 32, 64)
_PUBLISHED = {
    "float32": (1370, (-44.33, -44.04, -43.11, -41.44, -36.64, -23.79)),
    "float64": (4000, (-65.61, -65.36, -65.12, -63.99, -59.24, -44.21)),
}
PUBLISHED = pd.DataFrame(
    {"gpu": WORKSTATION, "contestant": AS_PUBLISHED, "dtype": dtype, "k": k, "cub": cub, "change": percent / 100}
    for dtype, (cub, percents) in _PUBLISHED.items()
    for k, percent in zip(PUBLISHED_KS, percents, strict=True)
)

# The proposal's own code was also built once by nvcc 13.0, outside this repository, and timed by this study's method
# on normal values: CUB's microseconds, and then the cascade's by k. Our copy is held to these.
ORIGINAL_KS = (2, 8, 16, 24, 32, 64)
_ORIGINAL = {
    "float32": (707, (515, 577, 682, 804, 935, 1526)),
    "float64": (2060, (738, 942, 1333, 1773, 2223, 4106)),
}
ORIGINAL = pd.DataFrame(
    {"gpu": "H100", "n": 2**28, "dtype": dtype, "k": k, "original": microseconds / cub}
    for dtype, (cub, times) in _ORIGINAL.items()
    for k, microseconds in zip(ORIGINAL_KS, times, strict=True)
)
