"""What the shared suites do not cover of `register`, `radix` and `radix_deterministic`."""

import struct
import sys

import pytest
import torch
import typer
from torch.nn.functional import pad
from typer.testing import CliRunner

import topklab
from tests.boundaries import problem_of
from tests.inputs import KINDS, make
from tests.oracle import assert_topk, check
from topklab.cli import compile as compile_command
from topklab.core.device import A100, H100, L4
from topklab.core.errors import MissingExtraError
from topklab.core.integers import next_power_of_two
from topklab.core.keys import ordered_keys
from topklab.kernels.cute import network
from topklab.kernels.cute.launch import call_fields
from topklab.kernels.cute.plan import (
    SLOTS,
    TILES,
    RadixPlan,
    RegisterPlan,
    all_sources,
    plan_radix,
    radix_source,
    register_source,
)
from topklab.kernels.cute.records import BitonicStage, Gather, Load, RadixPass
from topklab.kernels.variant import Refusal
from topklab.runtime.cache import compiled
from topklab.runtime.parameters import signature_of

RADIXES = ("radix", "radix_deterministic")
NAMES = ("register", *RADIXES)


def every_kind(n):
    return torch.cat([make(kind, (1, n)) for kind in KINDS])


@pytest.mark.parametrize("keep", [1, 2, 4, 8, 16])
def test_network_selects_from_every_input_of_zeros_and_ones(keep):
    """By the 0-1 principle, it then does from any input of this width."""
    given = entries = torch.arange(1 << 16)[:, None] >> torch.arange(16) & 1
    for stage in network.stages(16, keep):
        entries = network.exchange(entries, stage)
    assert torch.equal(entries, given.sort(descending=True).values[:, :keep])


@pytest.mark.parametrize("variant", RADIXES)
def test_radix_trace_of_a_worked_example(variant):
    trace = topklab.trace(torch.tensor([1.0, -3.0, 2.5, 2.0, 7.0, 2.0]), 3, variant=variant)
    # Unsigned keys: 1.0 is BF800000, -3.0 3FC00000, 2.0 C0000000, 2.5 C0200000 and 7.0 C0E00000.
    assert [({b: n for b, n in enumerate(s.histogram) if n}, s.byte, s.remaining) for s in trace.of(RadixPass)] == [
        ({0x3F: 1, 0xBF: 1, 0xC0: 4}, 0xC0, 3),
        ({0x00: 2, 0x20: 1, 0xE0: 1}, 0, 1),
        ({0: 2}, 0, 1),
        ({0: 2}, 0, 1),
    ]
    (gather,) = trace.of(Gather)
    assert (gather.threshold, gather.above, gather.ties, gather.indices) == (0x4000_0000, (2, 4), 1, (2, 4, 3))
    assert [(stage.mask, stage.indices, stage.exchanges) for stage in trace.of(BitonicStage)] == [
        (1, (4, 2, 3, -1), ((0, 1),)),
        (3, (4, 2, 3, -1), ()),
        (1, (4, 2, 3, -1), ()),
    ]


def test_register_trace_replays_from_its_exchanges():
    x = make("few_values", (100,))
    trace = topklab.trace(x, 5, variant="register")
    (load,) = trace.of(Load)
    assert load.keys[:100] == tuple(ordered_keys(x).tolist()) and load.indices == (*range(100), *[-1] * 28)
    indices = list(load.indices)
    for stage in trace.of(BitonicStage):
        for low, high in stage.exchanges:
            indices[low], indices[high] = indices[high], indices[low]
        assert tuple(indices[: len(stage.indices)]) == stage.indices
    assert indices[:5] == trace.indices.tolist()


@pytest.mark.parametrize("variant", NAMES)
def test_a_trace_too_large_to_hold_is_refused(variant):
    with pytest.raises(ValueError, match="a trace holds at most"):
        topklab.trace(torch.zeros(200, 2048), 2048, variant=variant)


@pytest.mark.parametrize(("gpu", "most"), [(H100, 16384), (A100, 16384), (L4, 8192)])
def test_k_is_limited_by_shared_memory(gpu, most):
    assert isinstance(plan_radix(problem_of(1, 1 << 20, most), gpu), RadixPlan)
    assert "shared memory" in plan_radix(problem_of(1, 1 << 20, most + 1), gpu).reason


@pytest.mark.parametrize(
    ("variant", "plan", "why"),
    [
        ("register", RegisterPlan(2, 4), "slots"),
        ("register", RegisterPlan(5, 4), "slots"),
        ("register", RegisterPlan(4, 9), "warps"),
        ("register", RegisterPlan(4, 4.0), "whole numbers"),
        ("register", RadixPlan(32, 1, 4), "runs a RegisterPlan"),
        ("radix", RadixPlan(48, 1, 4), "threads"),
        ("radix", RadixPlan(64, 2, 2), "one of"),
        ("radix", RadixPlan(64, 4, 1), "multiple of 4"),
    ],
)
def test_an_edited_plan_that_cannot_run_is_refused(variant, plan, why):
    with pytest.raises(topklab.UnsupportedError, match=why):
        topklab.topk(torch.zeros(3, 101), 4, variant=variant, plan=plan)


@pytest.mark.parametrize("name", NAMES)
def test_every_plan_names_a_listed_kernel(name):
    variant, listed = topklab.variants()[name], set(all_sources())
    problems = [problem_of(rows, 2**e + odd, 1) for rows in (1, 999) for e in range(32) for odd in (0, 1)]
    plans = [(problem, variant.plan(problem, gpu)) for problem in problems for gpu in (H100, L4)]
    plans = [pair for pair in plans if not isinstance(pair[1], Refusal)]
    assert (
        set() < {source for pair in plans for traced in (0, 1) for source in variant.sources(*pair, traced)} <= listed
    )


@pytest.mark.parametrize("source", [register_source(8, False), radix_source(4, 1, False, False)], ids=lambda s: s.label)
def test_the_compiler_keeps_every_parameter(source):
    cubin = compiled(source, "sm_90")
    signature = signature_of(tuple(call_fields(problem_of(4, 256, 8), 0).values()))
    assert struct.pack("<BBH", 3, 0x19, struct.calcsize(signature)) in cubin.code  # EIATTR_CBANK_PARAM_SIZE
    assert 16 <= cubin.registers <= 64 and cubin.spill_bytes == 0


@pytest.fixture
def run_compile(tmp_path, monkeypatch):
    """`topklab compile` over one kernel, into an empty cache."""
    monkeypatch.setenv("TOPKLAB_CACHE", str(tmp_path / "a cache"))
    monkeypatch.setattr(compile_command, "all_sources", lambda: [register_source(1, False)])
    app = typer.Typer()
    app.command()(compile_command.compile)
    compiled.cache_clear()
    yield lambda arch: CliRunner().invoke(app, ["--arch", arch])
    compiled.cache_clear()


def hide_the_dsl(monkeypatch):
    monkeypatch.setitem(sys.modules, "cutlass.cute", None)


def test_a_host_without_the_dsl_runs_from_a_filled_cache(run_compile, monkeypatch):
    pytest.importorskip("cutlass")
    assert run_compile("sm_90a").exit_code == 0
    hide_the_dsl(monkeypatch)
    compiled.cache_clear()
    assert topklab.explain(torch.zeros(4, 32), 4, variant="register").kernels[0].registers > 0
    with pytest.raises(MissingExtraError, match="`topklab compile --arch sm_80`"):
        topklab.explain(torch.zeros(4, 32), 4, variant="register", device=A100)


def test_compile_without_the_dsl_names_the_extra(run_compile, monkeypatch):
    hide_the_dsl(monkeypatch)
    result = run_compile("sm_90")
    assert result.exit_code == 1 and ".[cute]" in result.output


@pytest.mark.parametrize("arch", ["90", "sm_75", "sm_90 --keep-ptx", "../sm_90"])
def test_compile_refuses_a_bad_architecture(run_compile, arch):
    result = run_compile(arch)
    assert result.exit_code == 2 and "sm_80" in result.output


@pytest.mark.parametrize("slots", SLOTS)
def test_register_at_every_width_and_run_length(device, slots):
    x = every_kind(32 * slots - 3).to(device)
    for level in range((32 * slots).bit_length()):
        k, plan = min(1 << level, x.shape[1]), RegisterPlan(slots, 1 + level % 8)
        assert check("register", x, k, largest=level % 3 > 0, plan=plan)


@pytest.mark.parametrize("tile", TILES, ids=str)
@pytest.mark.parametrize("variant", RADIXES)
def test_radix_at_every_tile_and_block_size(device, variant, tile):
    for threads, n, k in ((32, 1500, 300), (96, 4, 4), (256, 4100, 64), (1024, 17000, 1100)):
        assert check(variant, every_kind(n).to(device), k, largest=threads != 256, plan=RadixPlan(threads, *tile))


TRACED = [
    *(("register", RegisterPlan(slots, 4), 32 * slots - 1, k) for slots in SLOTS for k in (1, 16, 20 * slots)),
    *((name, RadixPlan(64, *tile), 1500, k) for name in RADIXES for tile in TILES for k in (1, 12, 200)),
]


def assert_same_trace(device, model):
    assert device.steps == model.steps
    if device.variant != "radix":
        return
    # The fast mode's gather is a race, so hold the device's stages to the model's network run on the device's gather.
    k = device.problem.k
    stages = network.radix_network(k, device.problem.sorted)
    for gather in device.of(Gather):
        entries = network.entries_of(torch.tensor([gather.keys]), torch.tensor([gather.indices]))
        entries = pad(entries, (0, next_power_of_two(k) - k), value=network.EMPTY)
        steps = [step for step in device.of(BitonicStage) if step.row == gather.row]
        for stage, step in zip(stages, steps, strict=True):
            entries = network.exchange(entries, stage, stable=False)
            assert torch.equal(entries[0], network.entries_of(torch.tensor(step.keys), torch.tensor(step.indices)))


@pytest.mark.gpu
@pytest.mark.parametrize(("variant", "plan", "n", "k"), TRACED, ids=str)
def test_every_traced_kernel_against_the_model(variant, plan, n, k):
    x = torch.cat([make(kind, (1, n)) for kind in ("normal", "few_values", "specials")])
    ragged = getattr(plan, "vector", 1) == 1
    for largest, sorted, lengths in (
        (True, True, None),
        (False, k == 12, torch.tensor([k // 2, n - 1, 0]) if ragged else None),
    ):
        on_gpu = None if lengths is None else lengths.cuda()
        gpu = topklab.trace(x.cuda(), k, -1, largest, sorted, variant=variant, plan=plan, lengths=on_gpu)
        assert_same_trace(gpu, topklab.trace(x, k, -1, largest, sorted, variant=variant, plan=plan, lengths=lengths))
        promises = topklab.variants()[variant].promises
        assert_topk((gpu.values, gpu.indices), x.cuda(), k, -1, largest, sorted, lengths, promises)


@pytest.mark.gpu
@pytest.mark.sanitize
@pytest.mark.parametrize("variant", NAMES)
def test_small_cases_for_the_sanitizer(variant):
    x = every_kind(500).cuda()
    assert check(variant, x, 100)
    assert check(variant, x, 9, lengths=torch.arange(len(x), device="cuda") ** 3)
