"""Print topklab's requirements, and those of the named extras, each pinned to its lower bound in pyproject.toml.

python .ci/lower_bounds.py report test > requirements.txt
"""

import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
# The Makefile's TORCH chooses torch. Its oldest release is tested on a GPU.
_LEFT_OUT = ("torch",)


def requirements_of(extras: list[str]) -> Iterator[str]:
    """An extra may include others, as topklab[measure,triton] does."""
    for extra in extras:
        for requirement in PROJECT["optional-dependencies"][extra]:
            if included := re.fullmatch(r"topklab\[(.+)\]", requirement):
                yield from requirements_of(included[1].split(","))
            else:
                yield requirement


def pins(extras: list[str]) -> list[str]:
    found = []
    for requirement in (*PROJECT["dependencies"], *requirements_of(extras)):
        bounded = re.fullmatch(r"([\w.-]+)>=([\d.]+)(,<[\d.]+)?", requirement)
        if not bounded:
            raise ValueError(f"{requirement!r} in pyproject.toml needs the form name>=version, to be tested at it")
        if bounded[1] not in _LEFT_OUT:
            found.append(f"{bounded[1]}=={bounded[2]}")
    return list(dict.fromkeys(found))


if __name__ == "__main__":
    print(*pins(sys.argv[1:]), sep="\n")
