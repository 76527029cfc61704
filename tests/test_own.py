"""A user's own kernel and own data."""

import numpy as np
import pytest
import torch

import topklab
from topklab.dispatch import registry


@pytest.fixture(autouse=True)
def _own_variants_leave():
    before = set(registry.registry())
    yield
    for name in set(registry.registry()) - before:
        del registry.registry()[name]


def by_sort(x, k, steps=None):
    values, indices = (part[:, :k] for part in x.sort(descending=True, stable=True))
    if steps is not None:
        steps += [topklab.Snapshot(row, "<b>'sorted'", tuple(held)) for row, held in enumerate(indices.tolist())]
    return values, indices


def test_a_registered_function_runs_on_any_layout_and_traces(device):
    topklab.register_variant("mine", by_sort, trace=by_sort)
    x = torch.randn(3, 20, 8, generator=torch.Generator().manual_seed(0)).round().to(device)[:, :, ::2]
    for dim in range(3):
        got, right = topklab.topk(x, 2, dim, variant="mine", index_dtype=torch.int32), topklab.topk(x.cpu(), 2, dim)
        assert torch.equal(got.values.cpu(), right.values) and got.indices.tolist() == right.indices.tolist()
    trace = topklab.trace(x, 2, 1, variant="mine")
    assert [list(step.indices) for step in trace.steps] == [trace.winners(row) for row in range(12)]
    assert "mine" in topklab.variants() and "mine" in topklab.explain(x.cpu(), 2).others


def test_registering_again_replaces_even_a_planned_call():
    x = torch.tensor([1.0, 3.0, 2.0])
    topklab.register_variant("mine", by_sort)
    assert topklab.topk(x, 1, variant="mine").indices.tolist() == [1]
    topklab.register_variant("mine", lambda x, k: by_sort(-x, k))
    assert topklab.topk(x, 1, variant="mine").indices.tolist() == [0]


def test_own_steps_draw_or_say_that_they_do_not():
    pytest.importorskip("altair")
    topklab.register_variant("mine", by_sort, trace=by_sort)
    topklab.register_variant("silent", by_sort)
    assert "recorded 1 step." in topklab.trace(torch.ones(5), 2, variant="mine").caption()
    assert topklab.trace(torch.ones(5), 2, variant="silent").caption() == "No step was recorded."


@pytest.mark.parametrize(
    ("x", "options", "reason"),
    [
        (torch.ones(9), {}, "`accepts` refuses"),
        (torch.ones(4).half(), {}, "not float16"),
        (torch.ones(4), {"largest": False}, "largest=False"),
        (torch.ones(1, 4), {"lengths": torch.tensor([1])}, "lengths"),
    ],
)
def test_a_registered_function_refuses_like_any_variant(x, options, reason):
    topklab.register_variant("mine", by_sort, accepts=lambda x, k: x.shape[1] <= 8)
    with pytest.raises(topklab.UnsupportedError, match=reason):
        topklab.topk(x, 1, variant="mine", **options)


@pytest.mark.parametrize(
    ("name", "fn", "message"),
    [
        ("radix", by_sort, "topklab's own"),
        ("two words", by_sort, "one word"),
        ("mine", None, "must be functions"),
        ("mine", lambda x, k: x[:, :k], "must return .values, indices."),
        ("mine", lambda x, k: by_sort(x, k + 1), r"of shape \(1, 1\)"),
        ("mine", lambda x, k: (x[:, :k], torch.tensor([[4]])), "outside 0..3"),
    ],
)
def test_a_mistake_is_named(name, fn, message):
    with pytest.raises((TypeError, ValueError), match=message):
        topklab.register_variant(name, fn)
        topklab.topk(torch.ones(4), 1, variant=name)


X = torch.arange(12.0).view(3, 4)


def save_numpy(array, path, save=np.save):
    with path.open("wb") as file:
        save(file, array)


def save_safetensors(tensors, path):
    pytest.importorskip("safetensors.torch").save_file(tensors, path)


@pytest.mark.parametrize(
    ("file", "save", "name"),
    [
        ("my logits.NPY", lambda path: save_numpy(X.numpy(), path), ""),
        ("x.npy", lambda path: save_numpy(np.asfortranarray(X.numpy()).astype(">f4"), path), ""),
        ("x.npz", lambda path: save_numpy(X.numpy(), path, np.savez_compressed), ""),
        ("x.pt", lambda path: torch.save(torch.nn.Parameter(X), path), ""),
        ("x.pt", lambda path: torch.save(X.to_sparse(), path), ""),
        ("x.pth", lambda path: torch.save({"step": 3, "logits": X}, path, _use_new_zipfile_serialization=False), ""),
        ("x.pt", lambda path: torch.save({"out": [-X, {"logits": X}]}, path), "out.1.logits"),
        ("x.safetensors", lambda path: save_safetensors({"a": -X, "b": X}, path), "b"),
    ],
)
def test_files_as_people_save_them_give_the_same_tensor(tmp_path, file, save, name):
    save(tmp_path / file)
    x = topklab.load_tensor(str(tmp_path / file), name)
    assert torch.equal(x, X) and x.dtype == X.dtype and not x.requires_grad


@pytest.mark.parametrize(
    ("file", "save", "message"),
    [
        ("x.pt", lambda path: None, "is not a file"),
        ("x.csv", lambda path: path.write_text("1,2"), "must end in one of .npy"),
        ("x.pt", lambda path: torch.save(torch.nn.Linear(2, 2), path), "pickled torch.nn.modules.linear.Linear"),
        ("x.pt", lambda path: torch.save(X.numpy(), path), "pickled numpy"),
        ("x.npy", lambda path: np.save(path, {"x": X.numpy()}), "pickled Python objects"),
        ("x.pt", lambda path: torch.save({"a": X, "b": X[0]}, path), r"name one. It has: a \[3, 4\], b \[4\]"),
        ("x.pt", lambda path: torch.save({"step": 3}, path), "holds no tensor"),
        ("x.pt", lambda path: torch.save(X > 1, path), "bool values"),
        ("x.pt", lambda path: torch.save(X[:0], path), "is empty"),
        ("x.npy", lambda path: np.save(path, ["a"]), "str32 values"),
        ("x.npy", lambda path: torch.save(X, path), "holds no tensor"),
        ("x.safetensors", lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        *((f"x.{kind}", lambda path: path.touch(), "empty, cut short") for kind in ("npy", "pt", "safetensors")),
    ],
)
def test_a_file_that_cannot_be_used_says_why(tmp_path, file, save, message):
    save(tmp_path / file)
    with pytest.raises((FileNotFoundError, ValueError), match=message):
        topklab.load_tensor(tmp_path / file)
