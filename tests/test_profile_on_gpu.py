"""topklab.profile on a GPU: real clocks, torch's profiler and ncu."""

import os

import pytest
import torch

import topklab
from tests.profile_support import registered_kernel
from topklab.core.errors import MissingExtraError
from topklab.lab.profile import collect, wording
from topklab.lab.profile.tools import find_tool
from topklab.ops.topk.operator import TOPK
from topklab.runtime import driver
from topklab.runtime.devices import device_of

pytestmark = pytest.mark.gpu

RADIX_PHASES = ["pass 1", "pass 2", "pass 3", "pass 4", "gather", "sort", "write"]
# A mark of the user's, in a function that the kernel calls.
RADIX_EDIT = ("    share = const_expr(BINS // WARP)\n", '    phase("choose")\n    share = const_expr(BINS // WARP)\n')


@pytest.fixture(autouse=True)
def _no_sass(monkeypatch):
    """It needs no GPU, so test_profile.py covers it, and it would take a third build of each kernel."""
    monkeypatch.setattr(collect, "instructions_of", lambda *_: [])


def normal(rows, n):
    return torch.randn(rows, n, device="cuda", generator=torch.Generator("cuda").manual_seed(0))


def profiled(x, k, **options):
    try:
        return topklab.profile(x, k, **{"counters": False} | options)
    except MissingExtraError as error:
        pytest.skip(str(error))


def marked(profile):
    return [phase for phase in dict.fromkeys(profile.phases.phase) if phase not in ("start", "outside blocks")]


@pytest.mark.parametrize(
    ("variant", "shape", "k", "expected"),
    [
        ("sieve", (32, 1 << 20), 64, ["sample", "bound", "filter", "rank", "write"]),
        ("atomic", (64, 2048), 8, ["insert", "merge", "unpack"]),
        ("radix", (64, 2048), 8, RADIX_PHASES),
    ],
)
def test_phases_come_from_real_clocks(variant, shape, k, expected):
    profile = profiled(normal(*shape), k, variant=variant)
    assert marked(profile) == expected
    assert (profile.phases.microseconds >= 0).all() and (profile.blocks.end >= profile.blocks.start).all()
    assert profile.blocks.sm.nunique() >= 16 and profile.summary.floor_share[0] > 0


@pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="other workers share the GPU, so times mean nothing")
def test_the_timers_cost_little_and_agree_with_cuda_events():
    profile = profiled(normal(32, 1 << 20), 64, variant="sieve")
    summary = profile.summary.iloc[0]
    assert not wording.is_too_costly(summary.overhead_microseconds, summary.microseconds)
    assert profile.blocks.end.max() == pytest.approx(summary.microseconds + summary.overhead_microseconds, rel=0.15)


def test_a_mark_in_a_cute_fork_is_a_phase(tmp_path):
    mine = topklab.fork("radix", folder=tmp_path / "mine")
    mine.replace(*RADIX_EDIT)
    assert set(marked(profiled(normal(64, 2048), 8, variant=mine))) == {"choose", *RADIX_PHASES}


def test_a_registered_kernel_has_its_marks_and_torchs_launches(tmp_path):
    with registered_kernel(tmp_path) as name:
        scan, store, *copies = marked(profiled(normal(64, 2048), 1, variant=name))
    assert (scan, store) == ("scan", "store") and copies


def test_a_triton_variant_gives_its_launches():
    pytest.importorskip("triton")
    profile = profiled(normal(64, 2048), 8, variant="looped")
    assert marked(profile) == list(profile.kernels.kernel) == list(profile.launches.kernel)
    assert profile.summary.overhead_microseconds.isna().all() and profile.blocks.empty


def test_occupancy_is_what_the_driver_says():
    from cuda.bindings import driver as cuda

    for variant, x, k in (("sieve", normal(32, 1 << 20), 64), ("atomic", normal(64, 2048), 8)):
        request, inputs, _ = topklab.topk.parse(x, k, variant=variant)
        stages = TOPK.plan(request, inputs, device_of(x.device)).program.stages
        kernels = topklab.profile(x.to("meta"), k, variant=variant, device=x.device).kernels
        for stage, line in zip(stages, kernels.itertuples(), strict=True):
            function, _ = driver._load(stage.source, x.device.index)
            _, blocks = cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, stage.threads, stage.shared_bytes)
            assert line.blocks_per_sm == blocks


@pytest.mark.skipif(not find_tool("ncu"), reason="needs ncu")
def test_ncu_counts_the_bytes_that_a_fork_reads(tmp_path):
    x = normal(64, 2048)
    mine = topklab.fork("atomic", folder=tmp_path / "mine")
    profile = profiled(x, 8, variant=mine, counters=True)
    if "only administrators" in profile.notes.get("counters", ""):
        pytest.skip(profile.notes["counters"])
    assert "counters" not in profile.notes
    read = profile.counters.query("kernel == 'atomic_cascade' and counter == 'DRAM bytes read'")
    assert read.value.item() >= x.nbytes
