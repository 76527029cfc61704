"""topklab.autotune, its stored file, and what dispatch and `explain` make of that file."""

import contextlib
import dataclasses
import json
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import topklab
from tests.boundaries import problem_of
from tests.inputs import make
from tests.oracle import assert_topk
from tests.test_compile import PROBLEMS
from topklab.calls.cache import forget_plans
from topklab.core.device import A100, H100
from topklab.core.problem import describe
from topklab.dispatch import tunings
from topklab.dispatch.choice import candidates_of, choose
from topklab.dispatch.registry import DEFAULT, registry
from topklab.dispatch.tunings import TuningsWarning, Winner
from topklab.kernels.heuristic.plan import TilePlan
from topklab.kernels.variant import Promises
from topklab.lab.bench import autotune as tuner
from topklab.lab.bench import loop, timing
from topklab.runtime.devices import device_of

PROBLEM = problem_of(6, 200, 5)
PLAN = TilePlan(2, 1, 64, 2)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TOPKLAB_TUNINGS", str(tmp_path))
    forget_plans()
    yield tmp_path
    forget_plans()


@pytest.fixture
def clock(monkeypatch):
    """Lets autotune run on CPU tensors, through the models. A trial takes `clock[variant, plan]`, or else 100 us."""
    times, latest = {}, []

    def topk(*arguments, variant, plan, **options):
        latest[:] = variant, plan
        return topklab.topk(*arguments, variant=variant, plan=plan, **options)

    class Replay:
        def __init__(self, call, inputs, flush):
            self.call, self.inputs, self.calls = call, inputs, len(inputs)
            self.sample()

        def sample(self):
            self.result = self.call(self.inputs[-1])
            times["most inputs", *latest] = len(self.inputs)
            return times.get(tuple(latest), 100.0)

    monkeypatch.setattr(loop, "MAX_SAMPLES", 1)
    monkeypatch.setattr(tuner, "topk", topk)
    monkeypatch.setattr(tuner, "_on_gpu_of", contextlib.nullcontext)
    monkeypatch.setattr(timing, "Replay", Replay)
    monkeypatch.setattr(timing, "flush_buffer", lambda: None)
    return times


def keep(plan=PLAN, variant="looped", problem=PROBLEM):
    return tunings.store(problem, H100, [Winner(variant, 4.0, plan and tunings.encode(plan))])


def chosen(problem=PROBLEM, device=H100, name=None):
    choice = choose(problem, device, name)
    return choice.variant.name, choice.plan


def untuned(problem=PROBLEM, device=H100):
    return DEFAULT.name, DEFAULT.plan(problem, device)


def test_autotune_stores_the_fastest_and_dispatch_uses_it(clock):
    x = make("few_values", (6, 200))
    listed = topklab.explain(x, 5).candidates
    clock["looped", listed["looped"][2]], clock["persistent", listed["persistent"][1]] = 7.0, 9.0
    tuning = topklab.autotune(x, 5, variants=["looped", "persistent"])

    assert [(t.variant, t.plan) for t in tuning.trials] == [
        (name, plan) for name in (DEFAULT.name, "looped", "persistent") for plan in listed[name]
    ]
    assert not any(trial.fault for trial in tuning.trials)
    assert chosen() == tuning.winner[:2] == ("looped", listed["looped"][2])
    assert chosen(name="persistent") == ("persistent", listed["persistent"][1])
    assert "*       7.0 us  looped" in repr(tuning) and tuning.path == tunings.tunings_path(H100)
    explained = topklab.explain(x, 5)
    assert explained.reason == "the autotuner's choice, at 7.0 us" and "9.0 us" in explained.others["persistent"]
    assert all(str(plan) in repr(explained) for plan in listed["looped"])


def test_autotune_times_a_fork_and_never_stores_it(clock, tmp_path_factory):
    x = make("normal", (6, 200))
    mine = topklab.fork("atomic", "mine", folder=tmp_path_factory.mktemp("fork"))
    clock[mine.pin(), topklab.explain(x, 5, variant="atomic").plan] = 7.0
    tuning = topklab.autotune(x, 5, variants=mine, progress=False)
    assert tuning.winner.variant == mine.pin() and "*       7.0 us  mine:" in repr(tuning)
    assert chosen() == untuned() and "mine" not in tuning.path.read_text()


def test_autotune_spends_few_calls_on_a_hopeless_candidate(clock):
    x = make("normal", (6, 200))
    slow, close = topklab.explain(x, 5).candidates["looped"][:2]
    clock["looped", slow], clock["looped", close] = 5000.0, 150.0
    tuning = topklab.autotune(x, 5, variants=["looped"], progress=False)
    assert (clock["most inputs", "looped", slow], clock["most inputs", "looped", close]) == (1, 32)
    assert next(trial for trial in tuning.trials if trial.plan == slow).microseconds == 5000


def test_autotune_keeps_the_default_within_noise_and_can_store_nothing(clock, folder):
    x = make("normal", (6, 200))
    clock["looped", topklab.explain(x, 5, variant="looped").plan] = 99.0
    tuning = topklab.autotune(x, 5, variants="looped", store=False, progress=False)
    assert tuning.winner[:2] == untuned() and tuning.path is None and not any(folder.iterdir())


def test_autotune_returns_its_timings_when_it_cannot_store_them(clock, folder, monkeypatch):
    (folder / "file").touch()
    monkeypatch.setenv("TOPKLAB_TUNINGS", str(folder / "file"))
    with pytest.warns(TuningsWarning, match="writable folder"):
        tuning = topklab.autotune(make("normal", (6, 200)), 5, variants=[], progress=False)
    assert tuning.path is None and tuning.winner.microseconds == 100


@pytest.mark.parametrize("sorted", [True, False])
def test_autotune_never_picks_what_is_wrong_or_fails(clock, monkeypatch, sorted):
    looped = registry()["looped"]

    def last_of_the_ties(problem, plan, rows, lengths, steps):
        return problem.n - 1 - looped.model(problem, plan, rows.flip(1), lengths, steps)

    for name, model in {"unstable": last_of_the_ties, "broken": lambda *_: 1 / 0}.items():
        fields = {"name": name, "model": model, "plan": lambda *_: PLAN, "candidates": lambda *_: ()}
        monkeypatch.setitem(registry(), name, dataclasses.replace(looped, **fields))
        clock[name, PLAN] = 1.0
    x = make("few_values", (6, 200))
    tuning = topklab.autotune(x, 5, sorted=sorted, variants=["unstable", "broken"], progress=False)
    assert [t.fault for t in tuning.trials[-2:]] == ["wrong result", "ZeroDivisionError: division by zero"]
    assert [found.variant for found in tunings.winners_for(tuning.problem, H100)] == [DEFAULT.name]


def test_autotune_stores_nothing_if_the_default_fails(clock, monkeypatch, folder):
    monkeypatch.setitem(registry(), DEFAULT.name, dataclasses.replace(DEFAULT, model=lambda *_: 1 / 0))
    with pytest.raises(RuntimeError, match=r"default plan failed.*ZeroDivisionError"):
        topklab.autotune(make("normal", (6, 200)), 5, progress=False)
    assert not any(folder.iterdir())


def test_autotune_times_the_callers_layout_and_lengths(clock):
    x, lengths = make("specials", (90, 13))[:, 1::2], torch.tensor([0, 3, 90, 50, 99, 7])
    twin = tuner._twin(x)
    assert describe(twin, 5, 0) == describe(x, 5, 0) and twin.data_ptr() != x.data_ptr()
    tuning = topklab.autotune(x, 5, 0, False, False, lengths=lengths, variants=["cooperative"], progress=False)
    assert not any(trial.fault for trial in tuning.trials)
    assert list(json.loads(tuning.path.read_text())["entries"]) == [
        "float32 1x128x8 k=8 unit=none vector=1 unsorted ragged"
    ]


def test_autotune_refuses_bad_arguments(monkeypatch):
    x = make("normal", (2, 20000))
    loose = dataclasses.replace(registry()["looped"], name="loose", promises=Promises(stable_ties=False))
    monkeypatch.setitem(registry(), "loose", loose)
    for arguments, options, error, message in (
        ((x, 5), {}, ValueError, "needs a CUDA tensor"),
        ((x, 0), {}, ValueError, "empty result"),
        ((x, 5), {"variants": ["lopped"]}, ValueError, "unknown variant"),
        ((x, 5), {"variants": ["loose"]}, topklab.UnsupportedError, "promises less"),
        ((x, 5), {"variants": ["persistent"]}, topklab.UnsupportedError, "at most 16384"),
        ((x.view(4, 10, 10, 100)[:, :5, :3], 5), {}, ValueError, "contiguous"),
    ):
        with pytest.raises(error, match=message):
            topklab.autotune(*arguments, **options)
    keep(variant="loose")
    assert chosen() == untuned()


@pytest.mark.parametrize("name", [name for name, variant in registry().items() if variant.promises.whole_contract])
def test_tunings_hold_every_candidate(name):
    listed = [(problem, plan) for problem in PROBLEMS for plan in candidates_of(registry()[name], problem, H100)]
    assert listed
    for problem, plan in listed:
        keep(plan, name, problem)
        assert chosen(problem) == (name, plan) and "autotuner" in choose(problem, H100).reason


def test_tunings_serve_their_class_and_gpu_only():
    keep()
    assert chosen(problem_of(8, 256, 7, largest=False)) == ("looped", PLAN)
    for other in (problem_of(9, 200, 5), problem_of(6, 260, 5), problem_of(6, 200, 5, dtype=torch.float16)):
        assert chosen(other) == untuned(other)
    assert chosen(device=A100) == untuned(device=A100)
    mine = TilePlan(1, 1, 32, 1)
    assert choose(PROBLEM, H100, "looped", mine).plan == mine


@pytest.mark.parametrize(
    ("plan", "variant", "why"),
    [
        (TilePlan(1, 1, 128, 2, persistent=True), "persistent", "cannot span"),
        (TilePlan(0, 1, 64, 2), "looped", "power of two"),
        (A100, "looped", "makes no Device"),
        (None, "retired", "no such variant"),
    ],
)
def test_tunings_that_cannot_run_are_not_used(plan, variant, why):
    keep(plan, variant)
    assert chosen() == untuned() and why in choose(PROBLEM, H100).reason


def test_tunings_of_a_variant_that_refuses_the_problem_are_not_used(monkeypatch):
    keep(None, "persistent", problem := problem_of(6, 20000, 5))
    assert chosen(problem) == untuned(problem)
    keep()
    monkeypatch.setattr("topklab.dispatch.choice.find_spec", lambda name: None)
    assert chosen() == untuned() and "Triton is not installed" in choose(PROBLEM, H100).reason


DAMAGE = {
    "empty": lambda text: "",
    "cut_short": lambda text: text[:90],
    "not_an_object": lambda text: "[1]",
    "other_format": lambda text: text.replace('"format": 1', '"format": 2'),
    "no_entries": lambda text: '{"format": 1}',
    "entry_not_a_list": lambda text: '{"format": 1, "entries": {"a": 3}}',
    "missing_key": lambda text: text.replace('"variant"', '"varian"'),
    "time_as_text": lambda text: text.replace("4.0", '"4.0"'),
    **{
        f"time_{time}": lambda text, time=time: text.replace("4.0", time)
        for time in ("NaN", "Infinity", "-Infinity", "1e999", "-1", "true")
    },
    "time_of_400_digits": lambda text: text.replace("4.0", "9" * 400),
    "time_of_5000_digits": lambda text: text.replace("4.0", "9" * 5000),
    "field_of_400_digits": lambda text: text.replace('"warps": 2', '"warps": ' + "9" * 400),
    "too_deep_to_parse": lambda text: "[" * 100000,
    "too_deep_to_write_back": lambda text: text.replace('"warps": 2', '"warps": ' + "[" * 800 + "]" * 800),
    "half_a_character": lambda text: text.replace("looped", "\\ud800"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_tunings_warn_once_and_are_set_aside(folder, damage):
    path = keep()
    path.write_text(broken := DAMAGE[damage](path.read_text()))
    with pytest.warns(TuningsWarning, match=f"{path.name}.*default plans run") as caught:
        assert chosen() == chosen() == untuned()
    assert len(caught) == 1
    with pytest.warns(TuningsWarning, match="was damaged"):
        keep()
    assert chosen() == ("looped", PLAN) and [p.read_text() for p in folder.glob("*.damaged-*")] == [broken]


def test_a_folder_in_place_of_the_tunings_warns_and_is_set_aside():
    tunings.tunings_path(H100).mkdir(parents=True)
    with pytest.warns(TuningsWarning, match="default plans run"):
        assert chosen() == untuned()
    with pytest.warns(TuningsWarning, match="was damaged"):
        keep()
    assert chosen() == ("looped", PLAN)


@pytest.mark.parametrize(("old", "new"), [('"warps": 2', '"warps": "2"'), ('"warps"', '"waves"'), ("false", "0")])
def test_tunings_with_a_damaged_plan_warn(old, new):
    path = keep()
    path.write_text(path.read_text().replace(old, new))
    with pytest.warns(TuningsWarning, match="looped plan.*damaged or out of date"):
        assert chosen() == untuned()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_tunings_saved_by_a_windows_editor(encoding):
    path = keep()
    path.write_text(path.read_text(), encoding, newline="\r\n")
    with warnings.catch_warnings(action="error"):
        assert chosen() == ("looped", PLAN)


def test_tunings_stored_at_once_all_survive():
    problems = [problem_of(2**power, 200, 5) for power in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda problem: keep(problem=problem), problems))
    assert all(chosen(problem) == ("looped", PLAN) for problem in problems)


@pytest.mark.gpu
def test_autotune_on_the_gpu():
    x = make("few_values", (300, 200)).cuda()
    tuning = topklab.autotune(x, 5, variants=["persistent"])
    assert all(trial.microseconds > 0 for trial in tuning.trials), tuning
    explained = topklab.explain(x, 5)
    assert (explained.variant, explained.plan) == tuning.winner[:2] and "autotuner" in explained.reason
    assert_topk(topklab.topk(x, 5), x, 5)

    tunings.store(tuning.problem, device_of(x.device), [Winner("looped", 1.0, tunings.encode(PLAN))])
    forget_plans()
    with pytest.MonkeyPatch.context() as patch:
        looped, prepared = registry()["looped"], []
        spy = dataclasses.replace(looped, program=lambda *given: prepared.append(given[1]) or looped.program(*given))
        patch.setitem(registry(), "looped", spy)
        assert_topk(topklab.topk(x, 5), x, 5)
    assert prepared[-1] == PLAN
