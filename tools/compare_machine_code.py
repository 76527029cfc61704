"""List the kernels whose machine code differs between a git revision and the working tree. Needs no GPU.

    python tools/compare_machine_code.py main [--arch sm_80] [--save FOLDER]

A change that leaves the machine code alone cannot have changed the kernels' speed. This compiles the kernels of
kernel_corpus.py in both trees, through the kernel cache, and compares their .text sections and their static shared
memory. For each kernel that differs it prints the instructions and registers before and after, and which opcodes came
or went. `--save` writes both listings of those kernels into a folder, for diff. The exit status is 1 if any differ.

Each tree lists its kernels with its own kernel_corpus.py, since that imports internal names. A revision from before
that file is given the working tree's. Launch settings, such as the grid, are not compared.
"""

import collections
import io
import json
import os
import re
import struct
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import triton
import typer

ROOT = Path(__file__).parents[1]
CORPUS = Path("tools", "kernel_corpus.py")


@dataclass(frozen=True)
class Kernel:
    name: str
    registers: int
    cubin: bytes

    def _sections(self, prefix: bytes) -> list[tuple[int, int]]:
        """The offset and size of each ELF section whose name starts with the prefix."""
        table, header_bytes, count, names_section = struct.unpack_from("<40xQ10xHHH", self.cubin)
        headers = [struct.unpack_from("<I20xQQ", self.cubin, table + i * header_bytes) for i in range(count)]
        names = headers[names_section][1]
        return [(offset, size) for name, offset, size in headers if self.cubin.startswith(prefix, names + name)]

    @property
    def text(self) -> bytes:
        return b"".join(self.cubin[offset : offset + size] for offset, size in self._sections(b".text."))

    @property
    def shared_bytes(self) -> int:
        return sum(size for _, size in self._sections(b".nv.shared."))

    def listing(self) -> list[str]:
        """The instructions, without their addresses. Triton's wheel brings nvdisasm."""
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(self.cubin)
            file.flush()
            text = subprocess.check_output([triton.knobs.nvidia.nvdisasm.path, "--print-code", file.name], text=True)
        return re.findall(r"/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;", text)


def kernels_of(tree: Path, arch: str) -> dict[str, Kernel]:
    corpus = tree / CORPUS if (tree / CORPUS).exists() else ROOT / CORPUS
    run = subprocess.run(
        [sys.executable, corpus, arch], env=os.environ | {"PYTHONPATH": str(tree)}, stdout=subprocess.PIPE, text=True
    )
    if run.returncode:
        sys.exit(f"The corpus did not compile in {tree}.")
    records = map(json.loads, run.stdout.splitlines())
    return {r["title"]: Kernel(r["name"], r["registers"], bytes.fromhex(r["cubin"])) for r in records}


def kernels_at(revision: str, arch: str) -> dict[str, Kernel]:
    archive = subprocess.run(["git", "archive", "--end-of-options", revision], cwd=ROOT, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(f"{revision!r} is not a revision of this repository.")
    with tempfile.TemporaryDirectory() as tree, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tree, filter="data")
        return kernels_of(Path(tree), arch)


def opcode_changes(before: list[str], after: list[str]) -> str:
    def count(listing: list[str]) -> collections.Counter[str]:
        return collections.Counter(re.sub(r"^@\S+\s+", "", instruction).split()[0] for instruction in listing)

    change = count(after)
    change.subtract(count(before))
    del change["NOP"]  # they only pad the section
    changes = [f"{opcode} {difference:+}" for opcode, difference in sorted(change.items()) if difference]
    return ", ".join(changes) or "the same opcodes, with other operands or in another order"


def report(title: str, before: Kernel, after: Kernel, save: Path | None) -> None:
    listings = {"before": before.listing(), "after": after.listing()}
    old, new = (sum(instruction != "NOP" for instruction in listing) for listing in listings.values())
    print(f"{title} ({after.name})")
    print(f"  instructions {old} -> {new}, registers {before.registers} -> {after.registers}", end="")
    print(f", static shared bytes {before.shared_bytes} -> {after.shared_bytes}")
    print(f"  {opcode_changes(*listings.values())}")
    if save:
        save.mkdir(parents=True, exist_ok=True)
        stem = re.sub(r"\W+", "-", title)
        for side, listing in listings.items():
            (save / f"{stem}.{side}.sass").write_text("\n".join(listing) + "\n")


def main(
    revision: Annotated[str, typer.Argument(help="What to compare the working tree with.")],
    arch: Annotated[str, typer.Option(help="The architecture to compile for.")] = "sm_90",
    save: Annotated[Path | None, typer.Option(help="A folder for the listings of the kernels that differ.")] = None,
) -> None:
    """List the kernels whose machine code differs between a git revision and the working tree."""
    after = kernels_of(ROOT, arch)
    before = kernels_at(revision, arch)
    titles = list(after | before)
    identical = 0
    for title in titles:
        if title not in before or title not in after:
            print(f"{title}\n  only in {revision if title in before else 'the working tree'}")
        elif (before[title].text, before[title].shared_bytes) == (after[title].text, after[title].shared_bytes):
            identical += 1
        else:
            report(title, before[title], after[title], save)
    print(f"{identical} of {len(titles)} kernels have identical machine code for {arch}.")
    raise typer.Exit(identical < len(titles))


if __name__ == "__main__":
    typer.run(main)
