"""The inputs and sentences of the tour, the anatomy and the notebook for your own kernel."""

import pytest
import torch

pd = pytest.importorskip("pandas", reason="needs the `measure` extra")

from topklab import UnsupportedError, check  # noqa: E402
from topklab.lab import notebook  # noqa: E402
from topklab.lab.studies import own, tour  # noqa: E402
from topklab.lab.studies.anatomy import Anatomy  # noqa: E402

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="these hold the models' results")


def test_the_anatomy_goes_on_without_a_variant_that_refuses():
    anatomy = Anatomy("sieve register", 5000, 0, "logits", 0)
    assert list(anatomy.traces) == ["sieve"] and anatomy.traces["sieve"].problem.n == 5000
    assert "1 of 1 traced" in repr(anatomy.verdict()) and "'register' cannot take" in repr(anatomy.verdict())
    assert "cannot take" in repr(anatomy.of("register")) and 'does not name "radix"' in repr(anatomy.of("radix"))
    with pytest.raises(UnsupportedError, match="register"):
        Anatomy("register", 5000, 0, "normal", 0)


def test_the_anatomy_does_not_call_other_ties_a_stable_sort():
    answer = Anatomy("radix radix_deterministic", 4096, 64, "few_values", 0).verdict().paragraphs[0]
    assert answer.startswith("1 of 2 traced") and "radix gave the right values, but other indices among" in answer


def test_the_anatomy_names_a_size_that_is_not_whole():
    with pytest.raises(TypeError, match="n must be an int, not float"):
        Anatomy("", 1e5, 0, "normal", 0)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [(("radx", 0, 0, "normal"), "radx"), (("", 4, 5, "normal"), "k above n"), (("", 0, 0, "gauss"), "gauss")],
)
def test_a_bad_parameter_is_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        Anatomy(*parameters, 0)


def test_the_tour_names_a_k_that_it_cannot_show():
    with pytest.raises(ValueError, match="k must be from 1 to 50257"):
        tour.draw_logits(0, seed=0)


def test_exactness_tells_ties_from_values():
    x = torch.tensor([1.0, 1.0, 0.0])
    assert notebook.is_exact(x, x[:1], torch.tensor([0]))
    assert not notebook.is_exact(x, x[:1], torch.tensor([1]))
    assert notebook.is_exact(x, x[:1], torch.tensor([1]), stable_ties=False)
    assert not notebook.is_exact(x, x[2:], torch.tensor([2]), stable_ties=False)


def test_the_race_follows_from_the_samples():
    samples = pd.DataFrame({"contestant": ["mine", "torch", "floor"], "microseconds": [10, 5, 4]})
    samples = samples.assign(timing="cold", status="ok", device="H100", workload="1x9,k=2")
    assert "10.0 us with a cold L2: 0.50x the speed of torch, and 2.5x the time" in tour.race(samples, "mine")
    assert "say nothing" in tour.race(samples.assign(device="cpu"), "mine")
    assert notebook.Verdict("<b>", "a_b")._repr_markdown_() == "**\\<b\\>**\n\na\\_b"


def test_a_files_rows_and_winners_carry_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save({"a": torch.tensor([[1.0, 5.0], [1.0000001, 4.0], [0.0, 6.0]]), "b": torch.ones(1)}, "new.pt")
    name, x = own.load_rows("new.pt", "a", dim=0, k=2)
    table = own.winners(name, *x.topk(2))
    assert table.header[0] == "row of a in new.pt" and table.rows[0] == ["0 of 2", "[1.0000001, 1.0]", "[1, 0]"]
    for dim, k, message in ((2, 1, "dim=2 is out of range for a in new.pt"), (0, 4, "k must be from 1 to 3")):
        with pytest.raises(ValueError, match=message):
            own.load_rows("new.pt", "a", dim, k)


def test_a_kernel_that_is_only_wrong_may_run_in_the_notebook():
    report = check(lambda x, k: x.topk(k, largest=False), shapes=[(1, 9, 2)], trials=0, shrinks=0)
    assert own.why_unsafe(report) is None and own.judge(report).startswith("fails the check (wrong_values")
