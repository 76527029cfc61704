"""A kernel's machine code, with the source line that each instruction came from."""

import functools
import html
import linecache
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from topklab.core.device import Device
from topklab.core.errors import MissingExtraError
from topklab.lab.profile.launches import Seen
from topklab.lab.profile.sources import with_line_info
from topklab.lab.profile.tools import Unavailable, find_tool
from topklab.runtime.cache import compiled
from topklab.runtime.cubin import Cubin, Files, section_span

_PLACE = re.compile(r'//## File "(.*?)", line (\d+)')
_INSTRUCTION = re.compile(r"\s+/\*([0-9a-f]{4,})\*/\s+(.*?)\s*;")
_LABEL = re.compile(r"(\.L_\w+):")
_SECTION = re.compile(r"\s+\.section\s+\.text\.([^,\s]+)")
_TIMEOUT_S = 120


def instructions_of(launch: Seen, device: Device) -> list[dict[str, Any]]:
    """Lines of `Profile.instructions`. An instruction of an inlined function gets that function's line."""
    cubin, files = launch.cubin, {}
    if launch.kernel:
        files = launch.kernel.source.read()
        try:
            with_lines = compiled(with_line_info(launch.kernel.source), device.arch)
            # What is shown must be the code that runs. They differ if a file was edited after its kernel was loaded.
            cubin = with_lines if _machine_code(with_lines) == _machine_code(cubin) else cubin
        except MissingExtraError:  # A host without the CuTe DSL can still show the instructions alone.
            files = {}
    lines_of = functools.cache(functools.partial(_lines_of, files))
    return [
        {
            "kernel": launch.name,
            "address": address,
            "label": label,
            "instruction": instruction,
            "file": Path(file).name,
            "line": line,
            "source": "".join(lines_of(file)[line - 1 : line]).strip(),
        }
        for address, label, instruction, file, line in _parse(_disassembled(cubin.code), cubin.name)
    ]


def _machine_code(cubin: Cubin) -> bytes:
    span = section_span(cubin.code, f".text.{cubin.name}")
    return cubin.code[span.start : span.stop]


@functools.lru_cache(maxsize=64)
def _disassembled(code: bytes) -> str:
    nvdisasm = find_tool("nvdisasm")
    if nvdisasm is None:
        raise Unavailable("nvdisasm is not installed: run `pip install '.[profile]'` in a topklab checkout")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(code)
        command = [nvdisasm, "--print-code", "--print-line-info", str(path)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_S)
    if done.returncode:
        raise Unavailable(f"{nvdisasm} could not read the kernel: {done.stderr.strip()}")
    return done.stdout


def _parse(listing: str, symbol: str) -> Iterator[tuple[int, str, str, str, int]]:
    """The address, label, text, file and line of each instruction. A cubin may hold other kernels too."""
    section, label, file, line = "", "", "", 0
    for text in listing.splitlines():
        if found := _SECTION.match(text):
            section = found[1]
        elif found := _PLACE.search(text):
            file, line = found[1], int(found[2])
        elif found := _LABEL.match(text):
            label = found[1]
        elif found := _INSTRUCTION.match(text):
            instruction = " ".join(found[2].split())
            if section == symbol and instruction != "NOP":  # NOPs only pad the kernel's end.
                yield int(found[1], 16), label, instruction, file, line
            label = ""


def _lines_of(files: Files, file: str) -> list[str]:
    """The text that was compiled. A cached cubin may name the folders of another machine, so only the name counts."""
    named = [text for path, text in files.items() if path == Path(file)]
    named += [text for path, text in files.items() if path.name == Path(file).name]
    return named[0].split("\n") if named else linecache.getlines(file)


class Listing:
    """What `Profile.sass` returns. It shows each run of instructions beside the source line that it came from.

    Attributes:
        frame: A DataFrame with a line for each instruction.
    """

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame

    def __repr__(self) -> str:
        lines = []
        for title, runs in self._kernels():
            lines.append(title)
            for place, source, instructions in runs:
                lines += [f"  // {place}  {source}"] if place else []
                lines += [f"    {instruction}" for instruction in instructions]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        """It names no colour but a translucent grey, so it suits a light theme and a dark one."""
        style = (
            "<style>.topklab-sass{max-height:32em;overflow:auto}"
            ".topklab-sass div{display:grid;grid-template-columns:1fr 1fr;gap:1em;border-top:1px solid #8884;"
            "font:12px/1.4 monospace;white-space:pre-wrap;overflow-wrap:anywhere}"
            ".topklab-sass i{opacity:.7;font-style:normal}</style>"
        )
        parts = [style]
        for title, runs in self._kernels():
            parts.append(f'<details open><summary>{html.escape(title)}</summary><section class="topklab-sass">')
            for place, source, instructions in runs:
                left = f"<i>{html.escape(place)}</i> {html.escape(source)}"
                right = html.escape("\n".join(instructions))
                # MathJax would take the text between two dollar signs for a formula, unless a tag parts them.
                parts.append(f"<div><span>{left}</span><span>{right}</span></div>".replace("$", "<span>$</span>"))
            parts.append("</section></details>")
        return "".join(parts)

    def _kernels(self) -> Iterator[tuple[str, list[tuple[str, str, list[str]]]]]:
        for (variant, _, kernel), frame in self.frame.groupby(["variant", "launch", "kernel"], sort=False):
            runs: list[tuple[str, str, list[str]]] = []
            for row in frame.itertuples():
                place = f"{row.file}:{row.line}" if row.file else ""
                if not runs or runs[-1][0] != place:
                    runs.append((place, row.source, []))
                if row.label:
                    runs[-1][2].append(f"{row.label}:")
                runs[-1][2].append(f"{row.address:04x}  {row.instruction}")
            yield f"{variant}: {kernel}, {len(frame):,} instructions", runs
