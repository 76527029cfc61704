"""The reference describes every public name, and a type checker knows each, whether it loads lazily or not."""

import re
import subprocess
import sys

import pytest

import topklab
from topklab.lab.assets import ROOT
from topklab.lab.manual.figures import reference

NAMES = [*dir(topklab), "distributed.topk", "tiles.topk", "tiles.merge"]


def test_the_reference_has_a_section_for_every_public_name():
    page = (ROOT / "docs" / "reference.md").read_text("utf-8")
    assert {"trace", "check", "override", "topk"} <= set(NAMES)
    assert [name for name in NAMES if f"### `topklab.{name}`" not in page] == []


def test_a_public_name_without_a_docstring_is_refused(monkeypatch):
    monkeypatch.setattr(topklab.variants, "__doc__", None)
    with pytest.raises(ValueError, match=r"topklab\.variants is public, so it needs a docstring"):
        reference.names()


def test_a_type_checker_knows_every_name_and_rejects_a_misspelt_one(tmp_path):
    pytest.importorskip("mypy", reason="needs the `lint` extra")
    names = [name for name in NAMES if not name.startswith("tiles.")] + ["tiles.entry_bits"]  # Triton's are untyped.
    lines = ["import topklab", *(f"reveal_type(topklab.{name})" for name in names)]
    lines += ["reveal_type(topklab.check(print).passed)", "topklab.chekc", "topklab.check(print, trials='many')"]
    script = tmp_path / "script.py"
    script.write_text("\n".join(lines))
    # Without site-packages, mypy does not read torch, which would take it a minute.
    options = ["--no-site-packages", "--follow-imports=silent", f"--cache-dir={tmp_path / 'cache'}"]
    printed = subprocess.run([sys.executable, "-m", "mypy", *options, script], cwd=ROOT, capture_output=True, text=True)

    *types, passed = re.findall(r'Revealed type is "(.*)"', printed.stdout)
    assert [name for name, kind in zip(names, types, strict=True) if kind == "Any"] == []
    assert passed.removeprefix("builtins.") == "bool"
    assert re.findall(r"error: .*\[(.*)\]", printed.stdout) == ["attr-defined", "arg-type"], printed.stdout
