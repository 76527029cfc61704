"""topklab.profile without a GPU: what the compiler knows, and the real timers in the emulator."""

import dataclasses
import gzip
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import topklab
from tests.profile_support import FLOOR_MICROSECONDS, OWN_KERNEL, emulated_profile, registered_kernel
from topklab.charts.renderer import VEGA_LITE
from topklab.core.device import H100
from topklab.core.errors import CompileError, UnsupportedError
from topklab.lab.profile import ncu, phases, resources, sass, sources, timers, wording
from topklab.lab.profile.tables import COLUMNS
from topklab.lab.profile.tools import Unavailable, short_name
from topklab.ops.topk.operator import TOPK
from topklab.runtime.cache import compiled

X = torch.randn(6, 3000, generator=torch.Generator().manual_seed(0))
K = 8
MARKUP = "<img src=x onerror=alert(1)> $a$ & 'é' {b} %s"
MERGE_MARK = 'TOPKLAB_PHASE("merge");'


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """`atomic`, beside a fork of it with one more phase, whose name is full of markup."""
    mine = topklab.fork("atomic", "mine", folder=tmp_path_factory.mktemp("forks") / "mine")
    mine.replace(MERGE_MARK, f'for (int i = 0; i < 9; ++i) TOPKLAB_PHASE("{MARKUP}", 7);\n  {MERGE_MARK}')
    return emulated_profile(X, K, "atomic", mine)[0]


@pytest.fixture(scope="module")
def compiled_only():
    return topklab.profile(X, K, variant="atomic")


def phase_names(profile, variant):
    return list(dict.fromkeys(profile.phases[profile.phases.variant == variant].phase))


# Phases, from the real timers.


@pytest.mark.parametrize(
    ("variant", "shape", "k", "expected"),
    [
        ("sieve", (1, 300_000), 8, ["sample", "bound", "filter", "rank", "write"]),
        ("cube", (2, 3000), 4, ["read", "merge", "write"]),
    ],
)
def test_a_kernel_with_timers_gives_its_phases_and_the_right_answer(variant, shape, k, expected):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(1))
    profile, calls = emulated_profile(x, k, variant)
    assert phase_names(profile, variant) == ["start", *expected, "outside blocks"]
    *_, values, indices = calls[-1]
    assert torch.equal(values, x.topk(k).values) and torch.equal(indices, x.topk(k).indices)


def test_a_users_mark_is_a_phase_and_the_comparison_names_it(compared):
    assert phase_names(compared, "atomic") == ["start", "insert", "merge", "unpack", "outside blocks"]
    assert phase_names(compared, "mine") == ["start", "insert", f"{MARKUP} 7", "merge", "unpack", "outside blocks"]
    assert f'The phase that differs most is "{MARKUP} 7"' in compared.comparison()
    assert compared.comparison().endswith("in mine, while atomic has no such phase.")


def test_the_phases_add_up_to_the_time_with_timers(compared):
    summary = compared.summary.set_index("variant")
    totals = compared.phases.groupby("variant").microseconds.sum()
    assert totals.to_dict() == pytest.approx((summary.microseconds + summary.overhead_microseconds).to_dict(), rel=0.02)
    assert summary.floor_share.tolist() == pytest.approx((FLOOR_MICROSECONDS / summary.microseconds).tolist())


def test_blocks_of_one_lane_never_overlap_although_the_cycles_wrap_around(compared):
    blocks = compared.blocks
    assert set(blocks.sm) == {0, 1, 2, 3} and blocks.end.max() < 100 and (blocks.end >= blocks.start).all()
    for _, lane in blocks.sort_values(["start", "end"]).groupby(["variant", "sm", "lane"]):
        assert (lane.start.to_numpy()[1:] >= lane.end.to_numpy()[:-1]).all()


def test_of_a_large_grid_every_place_in_a_group_is_timed(monkeypatch, tmp_path):
    monkeypatch.setattr(timers, "MAX_TIMED_BLOCKS", 8)
    with registered_kernel(tmp_path) as name:
        profile, calls = emulated_profile(X[:, :40].repeat(3, 1), 1, name)
    assert sorted(set(profile.blocks.block)) == [0, 5, 10, 15, 16]
    assert profile.notes["blocks"] == "One block in 4 of row_max was timed."
    assert phase_names(profile, name) == ["start", "scan", "store", "outside blocks"]
    assert torch.equal(calls[-1][-1], X[:, :40].repeat(3, 1).argmax(1, keepdim=True))


@pytest.mark.parametrize(
    ("mark", "message"),
    [
        ('for (int i = 0; i < 300; ++i) TOPKLAB_PHASE("scan");', "passed 301 marks, and a profile keeps at most 256"),
        ('TOPKLAB_PHASE("sc" "an");', "a name that its source does not spell out"),
    ],
)
def test_marks_that_cannot_be_kept_are_refused(tmp_path, mark, message):
    text = OWN_KERNEL.replace('TOPKLAB_PHASE("scan");', mark)
    with registered_kernel(tmp_path, text) as name, pytest.raises(UnsupportedError, match=message):
        emulated_profile(X[:, :40], 1, name)


def test_an_error_in_a_mark_names_the_users_line(tmp_path):
    text = OWN_KERNEL.replace('TOPKLAB_PHASE("scan");', 'TOPKLAB_PHASE("scan", undeclared);')
    line = 1 + text[: text.index("undeclared")].count("\n")
    with registered_kernel(tmp_path, text) as name, pytest.raises(CompileError, match=rf"row_max\.cu\({line}\)"):
        topklab.profile(X, 1, variant=name)


def test_comments_and_literals_do_not_mislead_the_rewriting_of_a_kernel():
    text = "// __global__ void no() {}\n__global__ void yes(int a) /* ) { */ { f(\"}\", '}', 1'000); }\nint after;"
    rewritten = sources._with_timed_kernels(text)
    assert rewritten.count("timer::run") == 1 and rewritten.startswith("// __global__ void no() {}\n")
    assert rewritten.endswith("1'000); });}\nint after;") and rewritten.count("\n") == text.count("\n")


def test_a_straggler_is_charged_the_time_for_which_it_runs_alone():
    segments = pd.DataFrame(
        [(0, "filter", 0, 2), (1, "filter", 0, 2), (1, "read again", 2, 10)], columns=["block", "phase", "start", "end"]
    ).assign(launch=0, kernel="kernel")
    found = phases.phases_of([segments])
    assert dict(zip(found.phase, found.microseconds, strict=True)) == {"filter": 2, "read again": 8}


def test_a_kernel_that_starts_early_is_not_charged_for_its_wait():
    def call(start):
        lines = [(0, start - 3, start + 4), (1, start + 1, start + 5)]
        return pd.DataFrame(lines, columns=["launch", "start", "end"])

    (second,) = phases.one_after_another([call(0.0), call(5.0)])
    assert second[["start", "end"]].to_numpy().tolist() == [[0, 4], [4, 5]]


@pytest.mark.parametrize(("microseconds", "overhead", "warns"), [(3, 0.9, False), (100, 14, False), (10, 2, True)])
def test_a_profile_says_when_its_timers_cost_too_much(compared, microseconds, overhead, warns):
    summary = compared.summary.assign(
        microseconds=microseconds, overhead_microseconds=overhead, overhead_share=overhead / microseconds
    )
    assert ("distort" in wording.time_sentence(summary.iloc[0], compared.phases)) == warns


# What the compiler knows.


def test_without_a_gpu_it_lists_the_kernels_and_says_why_there_is_no_more(compiled_only):
    assert list(compiled_only.kernels.kernel) == ["atomic_cascade", "atomic_unpack"]
    assert compiled_only.kernels.registers.between(8, 32).all()
    assert list(compiled_only.kernels.shared_bytes) == [2 * K * 8, 0]
    assert not compiled_only.measured and compiled_only.phases.empty and compiled_only.counters.empty
    assert "No times were measured, because" in compiled_only._repr_mimebundle_()["text/html"]
    assert compiled_only.notes["counters"].startswith("There are no counters, because")
    with pytest.raises(ValueError, match="No times were measured"):
        compiled_only.timeline()


@pytest.mark.parametrize(
    ("variant", "needs", "file"),
    [("atomic", "torch", "cascade.cu"), ("radix", "cutlass", "radix.py"), ("persistent", "triton", "kernels.py")],
)
def test_sass_stands_beside_the_source_lines_in_every_language(variant, needs, file):
    pytest.importorskip(needs)
    listing = topklab.profile(torch.empty(6, 256, device="meta"), K, variant=variant).sass().frame
    assert listing.instruction.str.contains("EXIT").any()
    (path,) = Path(topklab.__file__).parent.glob(f"kernels/**/{file}")
    lines, own = path.read_text().splitlines(), listing[listing.file == file]
    assert len(own) > 10 and list(own.source) == [lines[number - 1].strip() for number in own.line]


def test_a_mark_in_a_cute_fork_adds_a_clock_to_the_timed_build_alone(tmp_path):
    pytest.importorskip("cutlass")
    mine = topklab.fork("register", folder=tmp_path / "mine")
    mine.replace("    indices = [warp.lane", '    phase("indices")\n    indices = [warp.lane')

    def clocks(variant, timed):
        request, inputs, _ = topklab.topk.parse(X[:, :32], K, variant=variant)
        (source,) = TOPK.plan(request, inputs, H100).program.sources
        cubin = compiled(sources.with_timers(source, 0) if timed else source, H100.arch)
        return sass._disassembled(cubin.code).count("SR_CLOCK")

    assert clocks(mine, timed=False) == 0
    assert clocks(mine, timed=True) == clocks("register", timed=True) + 1


@pytest.mark.parametrize(
    ("threads", "registers", "shared_bytes", "expected"),
    [
        (256, 24, 0, (8, 1.0, "warp slots")),
        (256, 33, 0, (6, 0.75, "registers")),
        (128, 32, 100_000, (2, 0.125, "shared memory")),
        (32, 32, 0, (32, 0.5, "block slots")),
        (96, 168, 0, (4, 0.1875, "registers")),
    ],
)
def test_occupancy_and_what_limits_it(threads, registers, shared_bytes, expected):
    assert resources.occupancy(threads, registers, shared_bytes, H100) == expected


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"variant": "sieve", "variants": ["atomic"]}, ValueError, "not both"),
        ({"variants": []}, ValueError, "from 1 to 16"),
        ({"variants": ["atomic", "atomic"]}, ValueError, "two of the variants are called 'atomic'"),
        ({"variant": "register"}, UnsupportedError, "register"),
        ({"k": 0}, ValueError, "nothing to profile"),
        ({"counters": "yes"}, TypeError, "counters"),
    ],
)
def test_bad_arguments_are_refused_by_name(options, error, message):
    with pytest.raises(error, match=message):
        topklab.profile(X, **{"k": K} | options)


# ncu.


def ncu_report(*launches):
    lines = ["==PROF== Connected", '"ID","Kernel Name","Metric Name","Metric Unit","Metric Value"']
    for number, kernel in enumerate(launches):
        lines.append(f'"{number}","{kernel}","dram__bytes_read.sum","byte","1,02{number}"')
        lines.append(f'"{number}","{kernel}","lts__t_sector_hit_rate.pct","%","n/a"')
    return "\n".join(lines)


def test_counters_are_told_apart_by_variant():
    end = ncu.SEPARATOR.label
    first, second = ncu._by_job(ncu_report("void at::fill<4>(int)", "one", end, "other", end))
    assert [(line["kernel"], line["value"]) for line in first] == [("fill", 1020), ("one", 1021)]
    assert [(line["kernel"], line["launch"], line["value"]) for line in second] == [("other", 0, 1023)]
    assert short_name("void (anonymous namespace)::sort<float>(float*)") == "sort"


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (None, "is not installed"),
        ("echo '==ERROR== ERR_NVGPUCTRPERM - no permission'; exit 1", "only administrators"),
        ("echo 'unknown chip'; exit 9", "ncu failed: unknown chip"),
        ("exec sleep 30", "did not finish within"),
    ],
)
def test_without_counters_there_is_a_reason(monkeypatch, tmp_path, script, reason):
    program = tmp_path / "ncu"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    monkeypatch.setattr(ncu, "find_tool", lambda name: script and str(program))
    if "sleep" in str(script):
        monkeypatch.setattr(ncu, "_TIMEOUT_S", 0.2)
    with pytest.raises(Unavailable, match=reason):
        ncu.counters_of([ncu.Job(None, None, (X, None), ())], 0)


# Files and pages.


def test_a_profile_loads_as_it_was_saved(compared, compiled_only, tmp_path):
    for profile in (compared, compiled_only):
        profile.save(tmp_path / "profile.json.gz")
        loaded = topklab.load_profile(tmp_path / "profile.json.gz")
        for name in COLUMNS:
            pd.testing.assert_frame_equal(getattr(loaded, name), getattr(profile, name))
        assert repr(loaded) == repr(profile)
    assert [path.name for path in tmp_path.iterdir()] == ["profile.json.gz"]


def edited(**changes):
    return lambda packed: gzip.compress(json.dumps(json.loads(gzip.decompress(packed)) | changes).encode())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda packed: b"", "damaged or cut short"),
        (lambda packed: packed[:-9], "damaged or cut short"),
        (lambda packed: packed[:200] + bytes([packed[200] ^ 1]) + packed[201:], "damaged or cut short"),
        (lambda packed: gzip.compress(b"[" * 100_000), "damaged or cut short"),
        (lambda packed: gzip.compress(b"[]"), "is not a saved profile"),
        (edited(version=2), "format version 2, and this topklab reads 1; upgrade"),
        (edited(version="1"), "no format version"),
        (edited(kernels={"variant": []}), "is a damaged profile"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(compared, tmp_path, damage, message):
    path = tmp_path / "profile.json.gz"
    compared.save(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        topklab.load_profile(path)


def test_the_perfetto_trace_has_every_segment_and_no_overlap_in_a_track(compared, tmp_path):
    compared.save_perfetto(tmp_path / "trace.json")
    events = pd.DataFrame(json.loads((tmp_path / "trace.json").read_text())["traceEvents"])
    slices = events[events.ph == "X"]
    assert len(slices) == len(compared.blocks) + len(compared.launches) and f"{MARKUP} 7" in set(slices.name)
    for _, track in slices.sort_values(["ts", "dur"]).groupby("tid"):
        assert (np.diff(track.ts) - track.dur[:-1] > -1e-6).all()


def test_it_draws_itself_offline_and_names_stay_text(compared):
    vl_convert = pytest.importorskip("vl_convert")
    spec = compared._repr_mimebundle_()[VEGA_LITE]
    assert '"url"' not in json.dumps(spec) and spec["config"]["background"] == "#ffffff"
    drawn = vl_convert.vegalite_to_svg(spec)
    assert "&lt;img src=x" in drawn and "<img" not in drawn
    assert int(re.search(r'width="(\d+)"', drawn)[1]) <= 740


def test_source_lines_stay_text_in_a_listing(compiled_only):
    marked = dataclasses.replace(compiled_only, instructions=compiled_only.instructions.assign(source=MARKUP))
    page = marked.sass(kernel="atomic_unpack")._repr_html_()
    assert "&lt;img" in page and "<img" not in page and "$a$" not in page and "atomic_cascade" not in page
    with pytest.raises(ValueError, match="only atomic_cascade and atomic_unpack"):
        marked.sass(kernel="other")
