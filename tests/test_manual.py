"""Every Python block of README.md and docs/ runs.

A page's blocks run in order, in one namespace that starts with `torch` and `topklab`. A block that needs a GPU is
fenced as ```python gpu; without one it is only parsed.
"""

import re
from pathlib import Path

import pytest
import torch

import topklab
from topklab.calls.cache import forget_plans

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python( gpu)?\n(.*?)^```$", re.M | re.S)
PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def cases():
    for page, text in PAGES.items():
        blocks = BLOCK.findall(text)
        if "```py" in text:
            yield pytest.param(page, False, id=f"{page.stem}-cpu")
        if any(needs_gpu or "cuda" in code for needs_gpu, code in blocks):
            yield pytest.param(page, True, id=f"{page.stem}-gpu", marks=pytest.mark.gpu)


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    """What an example writes, tunes or switches on does not outlast it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("TOPKLAB_TUNINGS", str(tmp_path / "tunings"))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield tmp_path
    topklab.override.disable()
    forget_plans()


@pytest.mark.parametrize(("page", "with_gpu"), list(cases()))
def test_the_examples_of_a_page_run(page, with_gpu, sandbox):
    text, names = PAGES[page], {"torch": torch, "topklab": topklab, "__name__": "__main__"}
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```py"), "fence a block as ```python or ```python gpu, at the start of a line"
    for block in blocks:
        # As a file, since Triton reads a kernel's source; at the page's line numbers, for the traceback.
        line = text.count("\n", 0, block.start(2))
        file = sandbox / f"{page.name}.{line}.py"
        file.write_text("\n" * line + block[2], "utf-8")
        code = compile(file.read_text("utf-8"), file, "exec")
        if with_gpu or not block[1]:
            exec(code, names)
