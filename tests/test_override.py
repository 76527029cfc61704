"""topklab.override: on the CPU's dispatch key everywhere, and on CUDA's where there is a GPU."""

import gc
import threading
import warnings
from contextlib import contextmanager
from operator import eq, gt

import pytest
import torch

import topklab
from tests.inputs import make
from tests.oracle import assert_topk
from topklab.core.keys import dtype_name, ordered_keys
from topklab.integrations import override as override_module
from topklab.runtime.devices import device_of

OPERATORS = ("topk", "topk.values")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    yield request.param
    topklab.override.disable()


def registrations():
    tables = [torch._C._dispatch_dump(f"aten::{operator}") for operator in OPERATORS]
    return tables, {entry for entry in torch.library._impls if entry.startswith("aten/topk")}


def empty_out(x, shape=(0,)):
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)


@contextmanager
def stand_in(device):
    """Kernels registered from Python, as torch 2.13 does with its own override. Yields the operators that they saw."""
    seen, key = [], device.upper()
    with torch.library._scoped_library("aten", "IMPL") as library:
        for operator in OPERATORS:
            previous = torch.library.get_kernel(f"aten::{operator}", key)

            def kernel(keyset, x, *arguments, operator=operator, previous=previous, **outputs):
                if x.is_floating_point():  # not the integer keys that topklab's CPU path ranks
                    seen.append(operator)
                return previous.call_boxed(keyset, x, *arguments, **outputs)

            with warnings.catch_warnings(action="ignore"):
                library.impl(operator, kernel, key, with_keyset=True, allow_override=True)
        yield seen


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int64], ids=dtype_name)
def test_every_spelling_gets_the_contracts_result(device, dtype):
    x = make("specials", (6, 300), dtype).to(device)
    with topklab.override(device=device) as counts:
        assert_topk(torch.topk(x, 9), x, 9)
        assert_topk(x.topk(k=3, dim=0, largest=False), x, 3, 0, largest=False)
        assert_topk(torch.ops.aten.topk(x, 9, -1, True, False), x, 9, sorted=False)
        for out in (empty_out(x), empty_out(x, (6, 9)), tuple(t.T for t in empty_out(x, (9, 6)))):
            result = torch.topk(x, 9, out=out)
            assert result[0] is out[0] and result[1] is out[1]
            assert_topk(out, x, 9)
    x.topk(9)
    assert (counts.taken, counts.passed, counts.taken_by) == (6, 0, {"sieve": 6})


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("kind", ["normal", "few_values", "specials"])
def test_an_unsorted_result_comes_in_atens_order(device, dim, largest, kind):
    x = make(kind, (256, 257), torch.bfloat16).to(device)
    with topklab.override(device=device):
        results = x.topk(8, dim, largest, sorted=False), torch.topk(x, 8, dim, largest, False, out=empty_out(x))
    keys = ordered_keys(x.cpu(), largest).movedim(dim, -1).tolist()
    expected = []
    for row in keys:
        kth = sorted(row)[-8]
        better, tied = ([i for i, key in enumerate(row) if holds(key, kth)] for holds in (gt, eq))
        expected.append((better + tied)[:8])
    for result in results:
        assert_topk(result, x, 8, dim, largest, sorted=False)
        assert result[1].movedim(dim, -1).tolist() == expected
    if device == "cuda" and kind == "normal":  # aten ranks the signs of zeros and NaNs in its own way.
        assert torch.equal(results[0].indices, x.topk(8, dim, largest, sorted=False).indices)


def test_degenerate_shapes_are_as_in_torch(device):
    for shape, k in (((), 1), ((0, 5), 2), ((3, 0), 0), ((3, 5), 0)):
        x = make("normal", shape).to(device)
        with topklab.override(device=device) as counts:
            result = x.topk(k)
        assert counts.taken == 1 and all(map(torch.equal, result, x.topk(k)))


def test_invalid_calls_raise_torchs_own_errors(device):
    x = make("normal", (3, 8)).to(device)
    for call in (
        lambda: x.topk(9),
        lambda: x.topk(2, dim=2),
        lambda: x.cfloat().topk(2),
        lambda: torch.topk(x, 2, out=empty_out(x.double())),
    ):
        with pytest.raises((RuntimeError, IndexError)) as plain:
            call()
        with topklab.override(device=device) as counts, pytest.raises(plain.type) as overridden:
            call()
        assert str(overridden.value) == str(plain.value) and (counts.taken, counts.passed) == (0, 1)


@pytest.mark.parametrize("policy", ["default", "published"])
def test_a_copy_on_write_input_stays_shared(device, policy):
    original = make("normal", (200, 256)).to(device)
    x = original._lazy_clone()
    with topklab.override(policy, device=device) as counts:
        results = x.topk(16), torch.topk(x, 16, out=empty_out(x, (200, 16)))
    assert torch._C._is_cow_tensor(x) and torch._C._data_address(x) == torch._C._data_address(original)
    assert (counts.taken, counts.passed) == ((2, 0) if policy == "default" else (0, 2))
    for result in results:
        assert_topk(result, x, 16)


def test_a_copy_on_write_output_leaves_its_twin_alone(device):
    x = make("normal", (4, 256)).to(device)
    twins = [t.zero_() for t in empty_out(x, (4, 16))]
    with topklab.override(device=device):
        assert_topk(torch.topk(x, 16, out=[t._lazy_clone() for t in twins]), x, 16)
    assert not twins[0].any() and not twins[1].any()


def test_autograd_and_transforms(device):
    x, tangent = (make("normal", (5, 64), seed=seed).to(device) for seed in (0, 1))

    def loss(x):
        return x.topk(4).values.square().sum()

    def derivatives():
        leaf = torch.nn.Parameter(x)
        assert leaf.topk(4).values.grad_fn.name() == "TopkBackward0"
        (first,) = torch.autograd.grad(loss(leaf), leaf, create_graph=True)
        (second,) = torch.autograd.grad(first, leaf, tangent)
        with torch.inference_mode():
            inferred = torch.topk(x, 4, out=empty_out(x, (5, 4))).values
        per_row = torch.func.vmap(torch.func.grad(loss))(x)
        return first, second, inferred, per_row, torch.func.jvp(loss, (x,), (tangent,))[1]

    with topklab.override(device=device) as counts:
        ours = derivatives()
    assert (counts.taken, counts.passed) == (5, 0) and all(map(torch.equal, ours, derivatives()))


def test_calls_from_compiled_code_are_taken_and_not_traced(device):
    x, graphs = make("few_values", (5, 64)).to(device), []
    eager = torch.compiler.disable(lambda x: x.topk(4), recursive=False)

    @torch.compile(backend=lambda graph, inputs: graphs.append(graph.code) or graph)
    def both(x):
        return x.topk(4), eager(x)

    with topklab.override(device=device) as counts:
        for result in both(x):
            assert_topk(result, x, 4)
    assert counts.taken == 2 and len(graphs) == 1


def test_tensor_subclasses_are_passed_on(device):
    class Watched(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, function, types, arguments=(), options=None):
            return super().__torch_dispatch__(function, types, arguments, options or {})

    x = make("normal", (5, 64)).to(device)
    with topklab.override(device=device) as counts:
        assert_topk([t.as_subclass(torch.Tensor) for t in torch.Tensor._make_subclass(Watched, x).topk(4)], x, 4)
    assert counts.passed_for == {"an argument is a tensor subclass": 1}


def test_it_chains_to_an_earlier_kernel_and_restores_it(device):
    x, pristine = make("normal", (3, 64)).to(device), registrations()

    def call_both():
        assert_topk(x.topk(4), x, 4)
        assert_topk(torch.topk(x, 4, out=empty_out(x)), x, 4)

    with stand_in(device) as seen:
        before = registrations()
        with topklab.override(device=device):
            call_both()
            assert not seen and registrations() != before
        with topklab.override("published", device=device) as counts:
            call_both()
        assert seen == list(OPERATORS) and counts.passed_for == {"there are fewer rows than SMs": 2}
        gc.collect()
        assert registrations() == before
        call_both()
        assert seen == 2 * list(OPERATORS) and counts.passed == 2
    assert registrations() == pristine


def test_an_error_in_the_block_restores_too(device):
    before = registrations()
    with pytest.raises(KeyError), topklab.override(device=device):
        raise KeyError
    assert registrations() == before


def test_enable_and_disable(device):
    x, before = make("normal", (3, 64)).to(device), registrations()
    counts = topklab.override(device=device)
    for _ in range(2):
        assert counts.enable().enable() is counts and counts.enabled
        x.topk(4)
        counts.disable()
        counts.disable()
        x.topk(4)
    assert counts.taken == 2 and registrations() == before

    topklab.override.enable(device=device)
    gc.collect()
    assert registrations() != before, "it lasts though nobody holds it"
    with pytest.raises(RuntimeError, match="never enabled"):
        topklab.override(device=device).disable()
    topklab.override.disable()
    assert registrations() == before


def test_the_latest_override_decides_and_any_may_end_first(device):
    x, before = make("normal", (3, 64)).to(device), registrations()
    with topklab.override(device=device) as outer:
        with topklab.override("published", device=device) as inner:
            x.topk(4)
        with outer:
            x.topk(4)
        x.topk(4)
        inner.enable()
    x.topk(4)
    inner.disable()
    assert (outer.taken, outer.passed, inner.taken, inner.passed) == (2, 0, 0, 2) and registrations() == before


def test_it_holds_in_every_thread(device):
    x = make("normal", (3, 64)).to(device)
    with topklab.override(device=device) as counts:
        threads = [threading.Thread(target=lambda: [x.topk(4) for _ in range(50)]) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert (counts.taken, counts.passed) == (200, 0)


@pytest.mark.parametrize(
    ("n", "k", "deterministic", "variant"),
    [(256, 16, False, "register"), (256, 64, False, "radix"), (256, 64, True, "radix_deterministic")],
)
def test_the_published_policy_runs_the_published_kernels(device, n, k, deterministic, variant):
    x = make("normal", (device_of(torch.device(device)).sms, n)).to(device)
    torch.use_deterministic_algorithms(deterministic)
    try:
        with topklab.override("published", device=device) as counts:
            results = x.topk(k), torch.topk(x, k, out=empty_out(x, (len(x), k)))
            x[1:].topk(k)
    finally:
        torch.use_deterministic_algorithms(False)
    assert (counts.taken_by, counts.passed) == ({variant: 2}, 1)
    for result in results:
        assert_topk(result, x, k, promises=topklab.variants()[variant].promises)


def test_what_a_variant_refuses_is_passed_on(device, monkeypatch):
    monkeypatch.setitem(override_module.POLICIES, "default", lambda call, gpu: "atomic")
    x = make("normal", (3, 2000)).to(device)
    with topklab.override(device=device) as counts:
        assert_topk(x.topk(1025), x, 1025)
    assert (counts.taken, counts.passed_for) == (0, {"atomic cannot take the input, or the GPU": 1})


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="unknown policy 'fast'; the policies are default, published"):
        topklab.override("fast")
    with pytest.raises(ValueError, match="'mps'"):
        topklab.override.enable(device="mps")


def test_by_default_cpu_tensors_are_left_alone():
    before = registrations()
    with topklab.override() as counts:
        make("normal", (3, 64)).topk(4)
    assert (counts.taken, counts.passed) == (0, 0) and registrations() == before


@pytest.mark.gpu
def test_capture_and_replay():
    x = make("normal", (6, 300)).cuda()
    with topklab.override() as counts:
        x.topk(9)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result = x.topk(9)
    x.copy_(make("specials", (6, 300)))
    graph.replay()
    assert counts.taken == 2
    assert_topk(result, x, 9)


@pytest.mark.gpu
def test_transformers_samples_the_same_tokens():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.GPT2Config(n_positions=64, n_embd=64, n_layer=2, n_head=2)
    model = transformers.GPT2LMHeadModel(config).cuda().eval()
    prompt = torch.randint(config.vocab_size - 1, (4, 8), device="cuda")

    def generate():
        torch.manual_seed(1)
        return model.generate(prompt, do_sample=True, top_k=50, min_new_tokens=24, max_new_tokens=24, pad_token_id=0)

    plain = generate()
    with topklab.override() as counts:
        overridden = generate()
    assert torch.equal(overridden, plain) and len(plain[:, 8:].unique()) > 24
    assert (counts.taken, counts.passed) == (24, 0)
