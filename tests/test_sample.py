"""Which tokens `sample` may give, and what they depend on."""

import dataclasses
import math

import pytest
import torch

import topklab
from tests.inputs import make
from tests.sampling_reference import KINDS, Place, logits_like, per_row
from topklab.core.device import H100, L4
from topklab.core.keys import dtype_name
from topklab.ops.sample import philox
from topklab.ops.sample import plan as planner
from topklab.ops.sample.plan import SamplePlan

DTYPES = (torch.float32, torch.bfloat16, torch.float16)
TWIN = Place("twin")
# Each kind of row: greedy, plain, ranked in each tier, rejected in one round or several, and selected.
FILTERS = (
    {"temperature": 0.0},
    {},
    {"top_k": 1},
    {"top_k": 50, "top_p": 0.9, "temperature": 0.7},
    {"top_k": 200, "min_p": 0.3},
    {"top_k": 1024, "top_p": 0.5},
    {"top_p": 0.9},
    {"top_p": 0.5, "temperature": 1.5},
    {"top_p": 0.01},
    {"min_p": 0.5},
    {"top_k": 1025},
    {"top_k": 2000, "top_p": 0.3, "min_p": 0.01},
)


def mixed_batch(n, dtype, repeats=1):
    """Every kind of logits under every kind of filter, unless `repeats` is 0: then each filter has one kind."""
    pairs = [(kind, filters) for kind in KINDS for filters in FILTERS] * repeats
    pairs = pairs or [(KINDS[number % len(KINDS) - number // len(KINDS)], each) for number, each in enumerate(FILTERS)]
    logits = torch.stack([logits_like(kind, (n,), dtype, seed) for seed, (kind, _) in enumerate(pairs)])
    defaults = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}
    keywords = {name: [filters.get(name, default) for _, filters in pairs] for name, default in defaults.items()}
    keywords |= {
        "seed": [2**62 - 977 * row for row in range(len(pairs))],
        "offset": range(2**32 - 9, 2**32 - 9 + len(pairs)),
    }
    return logits, {name: per_row(name, list(values), len(pairs)) for name, values in keywords.items()}


def drawn_set(place, row, **keywords):
    rows = 24 if place.name == "emulator" else 400
    return set(place.sample_by_tensors(torch.tensor(row).expand(rows, -1), **keywords).tolist())


def test_philox_gives_the_known_answers_of_its_authors():
    ones = torch.tensor(2**32 - 1)
    answers = {
        0: [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8],
        1: [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD],
    }
    for fill, expected in answers.items():
        assert [int(word) for word in philox.philox((ones * fill,) * 4, (ones * fill,) * 2)] == expected


@pytest.mark.sanitize
@pytest.mark.parametrize(("n", "dtype"), [(4104, torch.bfloat16), (3001, torch.float32)], ids=str)
def test_the_kernel_gives_the_twins_tokens(kernel_place, n, dtype):
    logits, keywords = mixed_batch(n, dtype)
    assert torch.equal(kernel_place.sample(logits, **keywords), TWIN.sample(logits, **keywords))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("n", "dtype", "repeats"),
    [(151936, torch.float32, 2), (128256, torch.bfloat16, 2), (50257, torch.float16, 1), (262144, torch.float32, 0)],
    ids=str,
)
def test_the_kernel_gives_the_twins_tokens_on_real_vocabularies(n, dtype, repeats):
    logits, keywords = mixed_batch(n, dtype, repeats)
    assert torch.equal(Place("gpu").sample(logits, **keywords), TWIN.sample(logits, **keywords))


@pytest.mark.sanitize
@pytest.mark.parametrize("plan", [SamplePlan(256, 4, first_stage=4), SamplePlan(256, 1, first_stage=1)], ids=str)
def test_a_plan_does_not_change_a_token(kernel_place, plan):
    logits, keywords = mixed_batch(9000, torch.float32, repeats=0 if kernel_place.name == "emulator" else 1)
    assert torch.equal(kernel_place.sample(logits, **keywords, plan=plan), TWIN.sample(logits, **keywords))


@pytest.mark.gpu
@pytest.mark.parametrize("threads", [32, 128, 256, 512, 1024])
def test_a_seeded_row_gives_the_same_token_under_every_plan(threads):
    logits, keywords = mixed_batch(32000, torch.bfloat16, repeats=20)
    if threads < 256:  # Such a block cannot rank the top 1024.
        del keywords["top_k"]
    gpu, logits = Place("gpu"), logits.cuda()
    expected = gpu.sample(logits, **keywords)
    for cluster in (1, 2, 4, 8):
        for first_stage in (0, cluster, 8):
            plan = SamplePlan(threads, cluster, first_stage)
            assert torch.equal(gpu.sample(logits, **keywords, plan=plan), expected), plan


@pytest.mark.gpu
@pytest.mark.parametrize("filters", [{}, {"top_p": 0.9}, {"top_k": 50, "top_p": 0.9}, {"top_k": 5000}], ids=str)
def test_a_seeded_row_gives_the_same_token_at_every_batch_size_place_and_alignment(filters):
    logits, seeds = logits_like("flat", (600, 128256), torch.bfloat16).cuda(), torch.arange(600, device="cuda")
    expected = topklab.sample(logits, seed=seeds, offset=7, **filters)
    for rows in (1, 2, 3, 5, 8, 16, 17, 33, 64, 100, 132, 133, 256, 300):
        chosen = torch.randperm(600, device="cuda")[:rows]
        assert torch.equal(topklab.sample(logits[chosen], seed=seeds[chosen], offset=7, **filters), expected[chosen])
    misaligned = torch.nn.functional.pad(logits, (1, 2), value=99)[:, 1:-2]
    assert torch.equal(topklab.sample(misaligned, seed=seeds, offset=7, **filters), expected)
    assert torch.equal(Place("gpu").sample_by_tensors(logits, offset=7, **filters), expected.cpu())


@pytest.mark.sanitize
@pytest.mark.parametrize("filters", [{}, {"top_k": 20, "top_p": 0.8}], ids=str)
def test_numbers_act_as_tensors_do(place, filters):
    logits = logits_like("flat", (3, 2, 6000))[:, :, 4:5004].transpose(0, 1)
    seeds = philox.seeds_by_row(-5, 6, "cpu")
    for offset in (0, 1, 2**63 - 1):
        expected = TWIN.sample_by_tensors(logits.flatten(0, 1), temperature=0.8, seed=seeds, offset=offset, **filters)
        for seed in (-5, 2**64 - 5, torch.tensor(-5)):
            assert torch.equal(
                place.sample(logits, temperature=0.8, seed=seed, offset=offset, **filters).flatten(), expected
            )


def test_a_table_that_is_too_large_for_shared_memory(kernel_place, monkeypatch):
    monkeypatch.setattr(planner, "table_is_global", lambda *_: True)
    logits = logits_like("flat", (5, 2500))
    assert torch.equal(kernel_place.sample(logits, top_p=0.3, seed=1), TWIN.sample(logits, top_p=0.3, seed=1))


@pytest.mark.gpu
def test_a_vocabulary_of_ten_million():
    logits = logits_like("flat", (3, 10**7))
    keywords = {"top_k": torch.tensor([0, 1000, 10**5]), "top_p": 0.5, "seed": 1}
    assert torch.equal(Place("gpu").sample(logits, **keywords), TWIN.sample(logits, **keywords))


HARD_CASES = {
    "ties at the cut": ([1, 2, 2, 2, 3.0], {"top_k": 3}, {4, 1, 2}),
    "ties under top_p": ([0.0, -0.0, 0.0, -0.0], {"top_p": 0.5}, {0, 1}),
    "the token that crosses p stays": ([math.log(p) for p in (0.4, 0.3, 0.2, 0.1)], {"top_p": 0.8}, {0, 1, 2}),
    "top_p measures what top_k leaves": ([math.log(p) for p in (0.4, 0.3, 0.2, 0.1)], {"top_k": 2, "top_p": 0.5}, {0}),
    "min_p comes after top_p": ([math.log(p) for p in (0.4, 0.35, 0.25)], {"top_p": 0.45, "min_p": 0.8}, {0, 1}),
    "min_p of 1 keeps the ties": ([3, 1, 3.0], {"min_p": 1.0}, {0, 2}),
    **{f"top_p of {p}": ([1, 1.5, 1.5, 1.0], {"top_p": p}, {1}) for p in (0, 1e-7, 1e-3)},
    **{f"top_k of {k}": ([1, 1, 1.0], {"top_k": k}, {0, 1, 2}) for k in (-1, 0, 3, 4, 2**31, 2**32 + 1)},
    "greedy among -inf": ([-math.inf, 1, 2, 2, -math.inf], {"temperature": 0}, {2}),
    "-inf is never drawn": ([-math.inf, 1, -math.inf, -9e4], {"top_k": 3, "temperature": math.inf}, {1, 3}),
    "a tiny temperature": ([20, 20.001, -3e38, 20.001], {"temperature": 1e-40}, {1, 3}),
    "one token": ([-7.0], {"top_p": 0.5}, {0}),
    **{f"a NaN under top_k={k}": ([9, math.inf, -math.nan, math.nan], {"top_k": k}, {2}) for k in (0, 2)},
    **{f"+inf under top_k={k}": ([9, math.inf, math.inf], {"top_k": k, "top_p": 0.5}, {1}) for k in (0, 2)},
    **{f"only -inf under top_k={k}": ([-math.inf] * 3, {"top_k": k}, {0}) for k in (0, 2)},
    "a NaN temperature in a tensor is greedy": ([1, 1.1, 1], {"temperature": math.nan}, {1}),
    "a NaN in a tensor turns its filter off": ([1, 1, 1.0], {"top_p": math.nan, "min_p": math.nan}, {0, 1, 2}),
    "a negative top_p in a tensor is 0": ([1, 1, 1.0], {"top_p": -1}, {0}),
    "a min_p above 1 in a tensor is 1": ([3, 1, 3.0], {"min_p": 5}, {0, 2}),
}


@pytest.mark.parametrize("name", HARD_CASES)
def test_hard_cases(place, name):
    row, keywords, expected = HARD_CASES[name]
    assert drawn_set(place, row, **keywords) == expected


@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
def test_any_bits_give_an_id_in_range_and_leave_other_rows_alone(quick_place, dtype):
    logits, keywords = mixed_batch(4104, dtype)
    expected = quick_place.sample(logits, **keywords)
    logits[::4], logits[2::4] = make("any_bits", (18, 4104), dtype), make("specials", (18, 4104), dtype)
    logits[::8] = logits[::8].nan_to_num(0, 0, 0)
    for name, tensor in keywords.items():
        tensor[::2] = make("specials", (36,), tensor.dtype, seed=len(name))
    before = logits.clone()
    tokens = quick_place.sample(logits, **keywords)
    assert torch.equal(tokens[1::2], expected[1::2]) and tokens.min() >= 0 and tokens.max() < 4104
    assert torch.equal(logits.view(torch.uint8), before.view(torch.uint8))


def test_without_a_seed_torchs_generator_supplies_it(quick_place):
    logits = torch.zeros(50, 1000)
    torch.manual_seed(3)
    first, second = quick_place.sample(logits), quick_place.sample(logits)
    torch.manual_seed(3)
    assert torch.equal(quick_place.sample(logits), first)
    assert (first != second).sum() > 45 and len(first.unique()) > 45


@pytest.mark.gpu
def test_the_replays_of_a_graph_differ_unless_there_is_a_seed():
    logits, offset = torch.zeros(4, 32000, device="cuda"), torch.zeros((), dtype=torch.int64, device="cuda")
    calls = ({}, {"seed": 1}, {"seed": 1, "offset": offset})
    for keywords in calls:
        topklab.sample(logits, **keywords)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = [topklab.sample(logits, **keywords) for keywords in calls]
        offset += 1
    replays = [graph.replay() or [tuple(each.tolist()) for each in results] for _ in range(100)]
    assert [len(set(each)) for each in zip(*replays, strict=True)] == [100, 1, 100]


def test_a_new_seed_or_offset_is_not_planned_again(kernel_place, monkeypatch):
    def decode(logits):
        tokens = [topklab.sample(logits, seed=0, offset=0)]
        monkeypatch.setattr(planner, "plan_chunked", None)
        return tokens + [topklab.sample(logits, seed=step // 2, offset=step) for step in range(1, 5)]

    logits = logits_like("flat", (2, 5000))
    expected = [TWIN.sample(logits, seed=step // 2, offset=step).tolist() for step in range(5)]
    assert [tokens.tolist() for tokens in kernel_place.call(decode, logits)] == expected


def test_keywords_of_any_dtype_and_stride(quick_place):
    logits = logits_like("flat", (2, 3, 500))
    keywords = {
        "temperature": torch.rand(2, 3).half() + 0.5,
        "top_k": torch.arange(6).view(2, 3),
        "seed": torch.arange(6).view(2, 3),
    }
    expected = TWIN.sample_by_tensors(logits.flatten(0, 1), **{name: each.flatten() for name, each in keywords.items()})
    odd = {"temperature": keywords["temperature"].double(), "top_k": keywords["top_k"].to(torch.uint8)}
    odd["seed"] = keywords["seed"].int().T.contiguous().T
    assert torch.equal(
        quick_place.sample(logits.permute(2, 1, 0).contiguous().permute(2, 1, 0), **odd).flatten(), expected
    )
    assert quick_place.sample(logits[0, 0], seed=0).shape == () and quick_place.sample(logits[:0]).shape == (0, 3)


def test_under_vmap_each_member_numbers_its_own_rows(quick_place):
    logits = logits_like("flat", (3, 4, 500)).to(quick_place.device)
    temperatures = torch.tensor([0.5, 1, 2], device=logits.device)
    looped = [topklab.sample(each, temperature=t, seed=9) for each, t in zip(logits, temperatures, strict=True)]
    mapped = torch.vmap(lambda each, t: topklab.sample(each, temperature=t, seed=9))(logits, temperatures)
    assert torch.equal(mapped, torch.stack(looped))


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"temperature": math.nan}, ValueError, "temperature must be a number, not NaN"),
        ({"temperature": "1"}, TypeError, "temperature must be a number, or a tensor"),
        ({"temperature": None}, TypeError, "temperature must be a number, or a tensor"),
        ({"top_p": -0.1}, ValueError, "top_p must be 0 or more"),
        ({"top_p": math.nan}, ValueError, "top_p must be 0 or more"),
        ({"min_p": 1.5}, ValueError, "min_p must be from 0 to 1"),
        ({"min_p": True}, TypeError, "min_p must be a number"),
        ({"top_k": 2.0}, TypeError, "top_k must be an int"),
        ({"top_k": torch.ones(4)}, TypeError, "top_k must be an integer tensor"),
        ({"top_p": torch.ones(4, dtype=torch.int64)}, TypeError, "top_p must be a floating-point tensor"),
        ({"top_p": torch.ones(4, 1)}, RuntimeError, r"top_p needs one entry per row of logits, in shape \(4,\)"),
        ({"offset": torch.ones(3, dtype=torch.int64)}, RuntimeError, "offset needs one entry per row"),
        ({"seed": torch.ones(4, dtype=torch.int64, device="meta")}, RuntimeError, "seed is on meta"),
        ({"seed": 2**64}, ValueError, "seed must fit in 64 bits"),
        ({"seed": 1.0}, TypeError, "seed must be an int"),
    ],
    ids=str,
)
def test_a_bad_keyword_is_named(keywords, error, message):
    with pytest.raises(error, match=message):
        topklab.sample(torch.zeros(4, 10), **keywords)


def test_bad_logits_are_refused():
    refusals = {
        "float16, bfloat16 or float32, not torch.float64": torch.zeros(3).double(),
        "have no dimension": torch.zeros(()),
        "the vocabulary, which is the last dimension of logits, is empty": torch.zeros(3, 0),
        r"above the limit of 2\^30": torch.zeros(()).expand(2**30 + 1),
    }
    for message, logits in refusals.items():
        with pytest.raises((ValueError, NotImplementedError), match=message):
            topklab.sample(logits)


@pytest.mark.parametrize("device", [H100, L4], ids=lambda device: device.name)
def test_every_default_plan_passes_the_checks_of_an_edited_one(device):
    for rows in (1, 4, 7, 40, 132, 200, 5000):
        for n in (1, 2, 33, 500, 1025, 1026, 3000, 9000, 50257, 262144, 10**7, 2**30):
            logits = torch.empty(rows, n, dtype=DTYPES[n % 3], device="meta")
            for top_k in (0, 1, 50, 1024, 1025, torch.empty(rows, dtype=torch.int32, device="meta")):
                request, inputs, _ = topklab.sample.parse(logits, top_k=top_k, seed=0)
                planned = topklab.sample.operator.plan(request, inputs, device)
                topklab.sample.operator.plan(request._replace(plan=planned.plan), inputs, device)
                assert planned.program.stages[0].shared_bytes <= device.shared_per_block
                assert planned.program.scratch_bytes <= logits.nbytes / 100


def test_a_plan_that_cannot_run_is_refused():
    logits = torch.empty(4, 50000, device="meta")
    plan = SamplePlan(512)
    edits = {"threads must be": {"threads": 100}, "cluster must be": {"cluster": 32}, "for k=1000": {"threads": 64}}
    for message, edit in edits.items():
        with pytest.raises(topklab.UnsupportedError, match=message):
            topklab.sample.explain(logits, top_k=1000, plan=dataclasses.replace(plan, **edit), device=H100)
