"""Every Python block of README.md and docs/ runs, and every generated block is up to date.

A page's blocks run in order, in one namespace that starts with `torch` and `topklab`. A block that needs a GPU is
fenced as ```python gpu; without one it is only parsed.
"""

import re

import pytest
import torch

import topklab
from topklab.calls.cache import forget_plans
from topklab.lab.manual import blocks as generated

BLOCK = re.compile(r"^```python( gpu)?\n(.*?)^```$", re.M | re.S)
PAGES = {path: path.read_text("utf-8") for path in generated.pages()}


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


GENERATED = [
    pytest.param(call, body, id=f"{page.stem}-{call}")
    for page, text in PAGES.items()
    for call, body in generated.blocks_of(text)
]


@pytest.mark.parametrize(("call", "body"), GENERATED)
def test_a_generated_block_is_up_to_date(call, body):
    assert body.strip(), "the block is empty"
    assert body == generated.generate(call), "run `make notebooks ARGS=--docs`"


def test_filling_replaces_a_stale_block_and_keeps_the_prose_around_it():
    page = "Before.\n<!-- generated: shapes.verdict h100 -->\n{}<!-- end -->\nAfter.\n"
    assert generated.filled(page.format("stale\n")) == page.format(generated.generate("shapes.verdict h100"))


def test_a_block_that_is_left_open_is_refused():
    opening = "<!-- generated: shapes.verdict h100 -->\n"
    with pytest.raises(ValueError, match="needs one"):
        generated.filled(f"{opening}Prose that must not be lost.\n{opening}<!-- end -->\n")
