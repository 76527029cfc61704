"""The two extra builds of a kernel that a profile needs: one with timers, and one with a table of its source lines."""

import dataclasses
import functools
import re
from pathlib import Path

from topklab.runtime.cubin import Source
from topklab.runtime.cute import CuteSource
from topklab.runtime.frozen import FrozenFiles
from topklab.runtime.nvrtc import CudaSource

_TIMER_HEADERS = (Path(__file__).with_name("timer.cuh"), Path(__file__).with_name("clocks.cuh"))
# The header is named from the include folder, since a full path would make the cache key differ between machines.
# After it, errors must still name the lines of the user's file.
_PREAMBLE = '#include "../../lab/profile/timer.cuh"\n#line 1\n'

# What timer.cuh shows at its top. None of these has a line break, so they also fit into a macro's definition.
_EXTRA_PARAMETER = "const ::topklab::timer::Buffer topklab_timer_buffer"
_OPEN_BODY = "::topklab::timer::run(topklab_timer_buffer, [&]() __attribute__((always_inline)) {"
_CLOSE_BODY = "});"

# A character literal must not follow a digit, or the separators in 1'000'000 would be taken for quotes.
_NOT_CODE = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])+'|\\\n""", re.S)


def with_line_info(source: Source) -> Source:
    return dataclasses.replace(source, line_info=True) if isinstance(source, CudaSource | CuteSource) else source


@functools.cache
def with_timers(source: Source, group_bits: int) -> Source | None:
    """The kernel with timers, which takes one more parameter. None if there is no way to give it any.

    In CUDA C++ the timed blocks are fixed when it is compiled. A kernel in the CuTe DSL reads `group_bits` from that
    parameter, so that a host without the DSL needs only one timed build of it.
    """
    if isinstance(source, CuteSource):
        return dataclasses.replace(source, constants=(*source.constants, ("timed", 1)))
    if not isinstance(source, CudaSource):
        return None
    files = source.read()
    rewritten = {path: _with_timed_kernels(text) for path, text in files.items()}
    if rewritten == files:
        return None
    kernel_file: Path = next(iter(files))
    rewritten[kernel_file] = _PREAMBLE + rewritten[kernel_file]
    rewritten |= {header: header.read_text("utf-8") for header in _TIMER_HEADERS}
    return dataclasses.replace(
        source,
        path=kernel_file,
        macros=(*source.macros, ("TOPKLAB_TIMER_GROUP_BITS", str(group_bits))),
        frozen=FrozenFiles(kernel_file.parent, tuple(rewritten.items())),
    )


def _with_timed_kernels(text: str) -> str:
    """Give each `__global__` function the timers' parameter, and run its body between their start and stop."""
    # Comments, literals and line continuations become spaces, so that a position in `code` is the same in `text`.
    code = _NOT_CODE.sub(lambda match: " " * len(match[0]), text)
    # Going backwards, an edit moves no position that is still needed.
    for keyword in reversed(list(re.finditer(r"\b__global__\b", code))):
        end_of_head = re.compile(r"\)\s*([{;])").search(code, keyword.end())
        if end_of_head is None:
            continue
        if end_of_head[1] == "{":
            body_start = end_of_head.end()
            body_end = _closing(code, body_start - 1)
            text = text[:body_start] + _OPEN_BODY + text[body_start:body_end] + _CLOSE_BODY + text[body_end:]
        end_of_parameters = end_of_head.start()
        has_parameters = not code[:end_of_parameters].rstrip().endswith("(")
        text = text[:end_of_parameters] + ", " * has_parameters + _EXTRA_PARAMETER + text[end_of_parameters:]
    return text


def _closing(code: str, opening: int) -> int:
    """The position of the brace that closes the one at `opening`. If there is none, the compiler will say so."""
    depth = 0
    for brace in re.compile(r"[{}]").finditer(code, opening):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.start()
    return len(code)
