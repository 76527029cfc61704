"""The planner's rules: against the installed TorchInductor where it has the same rule, else against stated values."""

import dataclasses
import itertools
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from tests.boundaries import problem_of
from topklab.core.device import A100, H100, L4
from topklab.core.problem import describe
from topklab.kernels.heuristic import plan, rules
from topklab.kernels.heuristic.rules import Config, Dims, Hint, Options, Reduction

B200 = dataclasses.replace(H100, name="B200", sms=148, capability=(10, 0))
ROCM = dataclasses.replace(H100, name="MI300X", sms=304, capability=(9, 4), vendor="rocm")
XPU = dataclasses.replace(H100, name="Max 1550", sms=128, capability=(0, 0), vendor="xpu")
XS = (1, 2, 16, 64, 128, 512, 1024, 2048, 1 << 15, 1 << 16, 1 << 19, 1 << 20)
RS = (1, 8, 128, 256, 512, 1024, 2048, 4096, 16384)


def listed(kind, job, device=H100, **options):
    return getattr(rules.rules_for(job, device, Options(**options)), kind)()


def jobs(loads=(1, 4, 9), rs=RS):
    for x, r, hint, count in itertools.product(XS, rs, Hint, loads):
        yield Reduction(x, r, hint, loads=count)


def tiled_jobs():
    scores = (Dims(1, 1, 1), Dims(900, 0, 0), Dims(9, 0, 400), Dims(5, 70, 3), Dims(0, 0, 8), Dims(0, 0, 0))
    for x, y, r, score in itertools.product((2, 64, 8192), (2, 32, 4096), (4, 64, 1024, 4096), scores):
        yield Reduction(x, r, Hint.OUTER, y, score)


@pytest.fixture
def inductor():
    """Calls one of Inductor's private functions for a job, as if on a given GPU, and returns our kind of Config."""
    if not torch.__version__.startswith("2.13."):
        pytest.skip("the rules are those of torch 2.13; other releases differ in places")
    pytest.importorskip("triton")
    from torch._inductor.runtime import triton_heuristics as theirs
    from torch._inductor.runtime.hints import ReductionHint

    def ask(function, job, device=H100, meta=(), dynamic_sizes=0):
        sizes = {"x": job.x, **({"y": job.y} if job.y > 1 else {}), "r0_": job.r}
        hint = ReductionHint["DEFAULT" if job.hint is Hint.NONE else job.hint.name]
        inductor_meta = {"num_load": job.loads, "num_store": job.stores, "num_reduction": job.reductions, **dict(meta)}
        inductor_meta["tiling_scores"] = dict(zip(("x", "y", "r0_"), job.scores, strict=True))
        properties = SimpleNamespace(
            major=device.capability[0],
            multi_processor_count=device.sms,
            warp_size_or_default=64 if device.vendor == "rocm" else 32,
        )
        triton_meta = {"device": properties, "signature": [f"ks{i}" for i in range(dynamic_sizes)]}
        with (
            mock.patch.object(torch.version, "hip", "7" if device.vendor == "rocm" else None),
            mock.patch.object(torch.cuda, "is_available", lambda: device.vendor != "xpu"),
            mock.patch.object(theirs, "cached_autotune", lambda sizes, configs, **_: configs),
        ):
            return getattr(theirs, function)(sizes, hint, triton_meta, None, inductor_meta)

    return ask


def ours(configs, r):
    return [
        Config(
            Dims(c.kwargs["XBLOCK"], c.kwargs.get("YBLOCK", 1), c.kwargs.get("R0_BLOCK", r)),
            c.num_warps,
            c.kwargs.get("NUM_STAGES", 1),
            c.kwargs.get("waves_per_eu", 0),
        )
        for c in configs
    ]


def assert_same(mine, theirs, job):
    assert list(dict.fromkeys(mine)) == list(dict.fromkeys(ours(theirs, job.r))), job


@pytest.mark.parametrize("device", [H100, B200], ids=lambda device: device.name)
@pytest.mark.parametrize("everything", [False, True])
def test_looped_is_inductors(inductor, device, everything):
    meta = {"max_autotune": everything, "add_persistent_rblock": everything}
    for job in jobs():
        mine = listed("looped", job, device, max_autotune=everything, whole_row=everything)
        assert_same(mine, inductor("reduction", job, device, meta), job)


@pytest.mark.parametrize("count", [1, 2])
def test_dynamic_sizes_are_inductors(inductor, count):
    for r, loads in itertools.product(RS, (1, 3)):
        job = Reduction(1 << 20, r, Hint.OUTER, loads=loads)
        assert_same(listed("looped", job, dynamic_sizes=count), inductor("reduction", job, dynamic_sizes=count), job)


@pytest.mark.parametrize("device", [H100, ROCM], ids=lambda device: device.vendor)
@pytest.mark.parametrize("option", [None, "max_autotune", "batch_invariant"])
def test_persistent_is_inductors(inductor, device, option):
    options = {option: True} if option else {}
    for job in jobs(loads=[1]):
        mine = listed("persistent", job, device, **options)
        assert_same(mine, inductor("persistent_reduction", job, device, options), job)


@pytest.mark.parametrize("everything", [False, True])
@pytest.mark.parametrize("rows", [16, 128, 1024])
def test_several_tiles_are_inductors(inductor, rows, everything):
    for job in jobs(loads=[1]):
        mine = listed("persistent", job, rows_per_program=rows, max_autotune=everything)
        theirs = inductor("persistent_reduction", job, meta={"RSPLIT_SIZE": rows, "max_autotune": everything})
        assert_same(mine, theirs, job)


def test_three_dimensional_tiles_are_inductors(inductor):
    for job in tiled_jobs():
        assert_same(listed("looped", job), inductor("reduction", job), job)
        assert_same(listed("persistent", job), inductor("persistent_reduction", job), job)


@pytest.mark.parametrize("device", [H100, A100, L4], ids=lambda device: device.name)
def test_splits_are_inductors(inductor, device):
    for job in jobs(loads=[1], rs=(8, 4096, 1 << 20)):
        theirs = inductor("cooperative_reduction", job, device, {"persistent_reduction": False})
        split = rules.split_of(job, device)
        assert split == theirs[0].kwargs["RSPLIT"]
        part = dataclasses.replace(job, r=job.r // split)
        assert_same(listed("looped", part, device), theirs, part)


@pytest.mark.parametrize("fused", [0, 64])
def test_rocm_looped_is_inductors_above_64_rows(inductor, fused):
    """For fewer rows the published rule takes X = 1, which torch 2.13 does not have."""
    for job in jobs(loads=[1, 9]):
        if job.x > 64:
            theirs = inductor("reduction", job, ROCM, {"max_persistent_rblock": fused})
            assert_same(listed("looped", job, ROCM, fused_block=fused), theirs, job)


def test_xpu_blocks_are_inductors(inductor):
    for job in jobs(loads=[1, 4]):
        theirs = ours(inductor("persistent_reduction", job, XPU), job.r)
        assert [config.block for config in listed("persistent", job, XPU)] == [config.block for config in theirs]


@pytest.mark.parametrize(
    ("kind", "job", "device", "block", "warps"),
    [
        ("looped", Reduction(4096, 16384, Hint.INNER), H100, (1, 1, 2048), 16),
        ("looped", Reduction(4096, 16384, Hint.INNER), B200, (1, 1, 1024), 8),
        ("looped", Reduction(4096, 2048, Hint.INNER, loads=9), H100, (2, 1, 1024), 8),
        ("looped", Reduction(512, 4096, Hint.OUTER), H100, (4, 1, 64), 2),
        ("looped", Reduction(1 << 19, 4096, Hint.OUTER), H100, (128, 1, 4), 4),
        ("looped", Reduction(1 << 19, 4096, Hint.OUTER, loads=4), H100, (32, 1, 64), 4),
        ("looped", Reduction(256, 64, Hint.OUTER_TINY), H100, (8, 1, 64), 4),
        ("looped", Reduction(64, 1024, Hint.INNER), ROCM, (1, 1, 1024), 8),
        ("looped", Reduction(128, 1024, Hint.INNER), ROCM, (2, 1, 1024), 8),
        ("looped", Reduction(512, 4096, Hint.OUTER), ROCM, (64, 1, 8), 4),
        ("persistent", Reduction(4096, 256, Hint.INNER), H100, (4, 1, 256), 1),
        ("persistent", Reduction(512, 256, Hint.INNER), H100, (1, 1, 256), 2),
        ("persistent", Reduction(4096, 64, Hint.OUTER), H100, (32, 1, 64), 8),
        ("persistent", Reduction(4096, 64, Hint.OUTER), ROCM, (64, 1, 64), 4),
        ("persistent", Reduction(4096, 256, Hint.INNER), XPU, (8, 1, 256), rules.COMPILERS_CHOICE),
        ("persistent", Reduction(4096, 256, Hint.INNER, loads=4), XPU, (1, 1, 256), rules.COMPILERS_CHOICE),
    ],
)
def test_published_values(kind, job, device, block, warps):
    assert listed(kind, job, device) == [Config(Dims(*block), warps)]


def test_unknown_vendor():
    with pytest.raises(ValueError, match="cuda, rocm, xpu"):
        listed("looped", Reduction(1, 1), dataclasses.replace(H100, vendor="tpu"))


@pytest.mark.parametrize(
    ("view", "dim", "hint", "y"),
    [
        (lambda x: x[0], 1, Hint.INNER, 1),
        (lambda x: x[0].T, 0, Hint.INNER, 1),
        (lambda x: x[0], 0, Hint.OUTER, 1),
        (lambda x: x[0, :100, :100], 0, Hint.OUTER_TINY, 1),
        (lambda x: x[0, :, ::2], 1, Hint.NONE, 1),
        (lambda x: x, 1, Hint.OUTER, 8),
    ],
)
def test_hints_come_from_strides(view, dim, hint, y):
    job = plan.reduction_of(describe(view(torch.empty(5, 2000, 3000, device="meta")), 4, dim))
    assert (job.hint, job.y) == (hint, y)


def test_a_middle_axis_gets_tiles_in_three_dimensions():
    problem = describe(torch.empty(64, 100, 5000, device="meta").permute(2, 1, 0)[:, :, :4], 4, 1)
    assert any(found.y_block > 1 and found.x_block > 1 for found in plan.looped_plans(problem, H100, Options()))


def test_batch_invariant_plans_ignore_the_batch():
    def plans(**options):
        found = (plan.persistent_plans(problem_of(rows, 256, 8), H100, Options(**options)) for rows in (1, 40, 4000))
        return {tuple(each) for each in found}

    assert (len(plans(batch_invariant=True)), len(plans())) == (1, 2)


@pytest.mark.parametrize("lister", [plan.looped_plans, plan.persistent_plans, plan.cooperative_plans])
def test_every_listed_plan_holds_k_and_can_run(lister):
    for rows, n, k, dim in itertools.product((1, 40, 5000, 1 << 20), (1, 100, 1025, 16384), (1, 9, 1024), (-1, 0)):
        problem = problem_of(rows, n, min(k, n), dim)
        for options in (Options(), Options(max_autotune=True, whole_row=True), Options(rows_per_program=64)):
            for found in lister(problem, L4, options):
                assert found.r_block >= problem.k and plan.validate(problem, found) is None, (problem, found)
