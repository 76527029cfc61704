"""The sampling study. On the CPU its calls and checks are real, and only the clock is not."""

from unittest import mock

import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import topklab
from tests.timing_support import on_cpu
from topklab.cli import app
from topklab.lab.assets import DATA, ROOT
from topklab.lab.bench.peers import samplers
from topklab.lab.bench.runs import Run
from topklab.lab.bench.workloads import Workload
from topklab.lab.studies import sampling
from topklab.lab.studies.sampling import cases, decoding, draws, reference, timings
from topklab.lab.studies.sampling.judges import LogprobsJudge, TokenJudge

TINY_MODEL = {"vocab_size": 300, "hidden_size": 18, "intermediate_size": 8, "num_hidden_layers": 1}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sampling")
    with (
        on_cpu(),
        mock.patch.dict("os.environ", TOPKLAB_CACHE=str(folder)),
        mock.patch.multiple(cases, BATCHES=(1, 8), VOCABULARIES=((500, torch.bfloat16),)),
        mock.patch.multiple(draws, ROWS_PER_CALL=4, CALLS=1),
        mock.patch.dict(decoding.ARCHITECTURE, TINY_MODEL),
        mock.patch.object(decoding, "_TURNS", 1),
    ):
        result = CliRunner().invoke(app, ["record", "sampling", "--out", str(folder / "run.parquet")])
    assert result.exit_code == 0, result.output
    return Run.load(folder / "run.parquet")


def test_samplers_that_are_not_built_are_reported_so_and_not_named_as_beaten(run):
    study = sampling.Sampling(run)
    assert study.times().header[3:] == ["topklab", "FlashInfer", "SGLang", "vLLM", "torch", "floor"]
    assert study.times(8).rows[0] == [
        "8 x 500 bf16",
        "plain",
        "peaked",
        "10.0",
        "not built",
        "-",
        "not built",
        "10.0",
        "10.0",
    ]
    assert "1.00x as fast as a sampler in plain torch, as a geometric mean over 12 cases" in study.headline()
    assert study.losses().endswith("Not built or not installed: flashinfer_sampler and vllm_sampler.")
    assert study.mixed_and_logprobs().rows == [["1", "-", "-", "1.00x"], ["8", "1.00x", "1.00x", "1.00x"]]
    assert [test["forbidden_draws"] for test in run.manifest["draws"]] == [0] * 10


def test_the_verdict_counts_the_cases_in_which_a_peer_is_faster(run):
    ours = run.samples.query("contestant == 'topklab' and regime == 'top-p' and distribution == 'flat'")
    rival = ours.assign(contestant="vllm_sampler", role="peer", microseconds=ours.rows.map({1: 5.0, 8: 9.9}))
    others = run.samples.query("contestant != 'vllm_sampler'")
    study = sampling.Sampling(Run(pd.concat([others, rival]), run.manifest))
    assert "0.70x as fast as the best of the samplers of vLLM" in study.headline()
    assert study.headline().endswith("over 2 cases, and slower in 1 of them.")
    assert "top-p on 1 x 500 bf16, flat: 10.0 µs against 5.0 µs for vLLM" in study.losses()


def test_a_decode_step_is_timed_where_transformers_is_installed(run):
    pytest.importorskip("transformers")
    study = sampling.Sampling(run)
    assert "randomly initialised" in study.end_to_end() and study.steps().rows[0][-1] == "100.0%"


def test_nothing_is_said_of_a_decode_step_without_transformers(run):
    with mock.patch.dict("sys.modules", transformers=None):
        missing = pd.DataFrame(decoding.measure(torch.device("cpu")))
    study = sampling.Sampling(Run(pd.concat([run.samples.query("regime != 'decode'"), missing]), run.manifest))
    assert missing.status.tolist() == ["missing"] and study.end_to_end() == "" and "no times" in repr(study.steps())


def test_measure_keeps_a_peers_fastest_way_and_reports_its_wrong_one(tmp_path):
    def ways(draw, device):
        def right(x):
            return timings._by_sorting(draw, x)

        return {"right": right, "as right": right, "worst": lambda x: x.argmin(1)}

    options = "--operator sample --workload 64x300,k=5,dtype=fp16 --distribution flat --peer vllm_sampler --out"
    with on_cpu(), mock.patch.dict(samplers.WAYS, vllm_sampler=ways):
        result = CliRunner().invoke(app, ["measure", *options.split(), str(tmp_path / "run.parquet")])
    assert result.exit_code == 1 and "a token that top-k drops" in result.output and "report sampling" in result.output
    theirs = Run.load(tmp_path / "run.parquet").samples.query("contestant == 'vllm_sampler' and sample == 0")
    assert theirs[["implementation", "status"]].values.tolist() == [["right", "ok"], ["worst", "wrong"]] * 3
    assert "no test of the distribution" in repr(sampling.Sampling(Run.load(tmp_path / "run.parquet")).tests())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--operator route", "unknown operator 'route'"),
        ("--operator sample --variant radix", "no variants"),
        ("--operator sample --workload core", "takes shapes such as"),
        ("--operator sample --workload 4x100,k=5,dtype=fp64", "fp16, bf16 or fp32"),
        ("--operator sample --distribution normal", "peaked, flat"),
        ("--operator sample --peer raft", "vllm_sampler"),
    ],
)
def test_a_bad_request_is_refused_by_name(options, message):
    result = CliRunner().invoke(app, ["measure", *options.split()])
    assert result.exit_code == 2 and message in result.output


@pytest.mark.parametrize(
    ("token", "top_k", "top_p", "for_us", "for_a_peer"),
    [
        (1, 2, 1.0, None, None),
        (2, 2, 1.0, "a token that top-k drops", None),  # It ties with the last token that is kept.
        (3, 2, 1.0, "a token that top-k drops", "a token that top-k drops"),
        (2, 0, 0.6, "a token that top-p drops", None),
        (3, 0, 0.6, "a token that top-p drops", "a token that top-p drops"),
        (1, 2, 0.6, "a token that top-p drops", None),  # The first token has 2/3 of the top 2, but 4/8 with the tie.
        (4, 0, 1.0, "a token is out of range", "a token is out of range"),
    ],
)
def test_the_judge_knows_which_tokens_are_allowed(token, top_k, top_p, for_us, for_a_peer):
    x = torch.tensor([[4.0, 2.0, 2.0, 1.0]]).log()
    judge = TokenJudge(x, cases.Case(Workload("own", 1, 4, top_k), torch.ones(1), top_k, top_p))
    assert [judge.fault((None, torch.tensor([token])), False, ours) for ours in (True, False)] == [for_us, for_a_peer]


def test_the_judges_find_a_sampler_that_takes_the_argmax_and_logprobs_of_the_winners_alone():
    x = torch.randn(256, 1000, generator=torch.Generator().manual_seed(0))
    case = cases.Case(Workload("own", 256, 1000, 20), torch.ones(256))
    assert "not drawn in proportion" in TokenJudge(x, case).fault((None, x.argmax(1)), False, False)
    values, indices = x.topk(20)
    assert "not the log-probabilities" in LogprobsJudge(x, case).fault((values.log_softmax(1), indices), True, True)


def test_the_test_of_the_distribution_passes_right_draws_and_fails_others():
    logits = 2 * torch.randn(200, generator=torch.Generator().manual_seed(0))

    def assessed(**keywords):
        counts = topklab.sample(logits.expand(20_000, -1), seed=0, **keywords).bincount(minlength=200)
        return draws.assess(counts, logits, {"top_k": 50})

    right, too_hot, too_wide = assessed(top_k=50), assessed(top_k=50, temperature=1.1), assessed(top_k=51)
    assert right["p_value"] > 0.01 and right["forbidden_draws"] == 0 and right["kept"] == 50
    assert too_hot["p_value"] < 1e-6 and too_wide["forbidden_draws"] > 0


def test_the_p_value_is_that_of_the_tables():
    assert reference.ChiSquare(18.307, 10).p_value == pytest.approx(0.05, abs=1e-5)


def test_the_prompts_are_those_of_the_stored_rows():
    source = (DATA / "make_logits.py").read_text("utf-8").partition("PROMPTS = (\n")[2].splitlines()
    assert {row: source[row].strip().strip('",') for row in cases.PROMPTS} == cases.PROMPTS


def test_the_examples_greedy_loop_gives_the_tokens_of_generate():
    transformers = pytest.importorskip("transformers")
    from examples.decode_loop import decode

    torch.manual_seed(0)
    config = transformers.LlamaConfig(**decoding.ARCHITECTURE | TINY_MODEL, eos_token_id=None, initializer_range=1.0)
    model = transformers.LlamaForCausalLM(config).eval()
    prompts, mask = torch.tensor([[0, 0, 5, 6], [7, 8, 9, 10]]), torch.tensor([[0, 0, 1, 1], [1, 1, 1, 1]])
    expected = model.generate(prompts, attention_mask=mask, do_sample=False, max_new_tokens=6)[:, 4:]
    assert torch.equal(decode(model, transformers.DynamicCache(), prompts, mask, 6, temperature=0.0), expected)


def test_the_manual_shows_the_examples_loop():
    source = (ROOT / "examples" / "decode_loop.py").read_text("utf-8")
    loop = source[source.index("@torch.no_grad()") : source.index("\n\ndef main")]
    assert loop in (ROOT / "docs" / "sampling.md").read_text("utf-8")
