"""The cascade as published must compile to the proposal's atomics. Faster ones would flatter it in every study."""

import importlib.util
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from topklab.core.keys import dtype_name
from topklab.lab.published import cascade
from topklab.runtime import nvrtc

triton = pytest.importorskip("triton")  # Its wheel brings nvdisasm.


def libcudacxx_headers():
    """The folder of the headers that `cascade.run` compiles with, or without CuPy that of nvidia-cuda-cccl."""
    if cupy := importlib.util.find_spec("cupy"):
        return Path(cupy.origin).parent / "_core/include/cupy/_cccl/libcudacxx"
    return Path(pytest.importorskip("nvidia.cu13.include.cccl").__path__[0])


def with_nvrtc(options, cubin):
    code, log = nvrtc._compile({cascade.PATH: cascade.SOURCE}, [*options, f"-I{libcudacxx_headers()}"])
    assert code, log
    cubin.write_bytes(code)


def with_nvcc(options, cubin):
    """The proposal is built by nvcc, with the toolkit's own libcu++."""
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    subprocess.run(["nvcc", "-cubin", *options, cascade.PATH, "-o", cubin], check=True)


def opcodes(compiler, folder, dtype, improvements=()):
    macros = [f"-D{name}={value}" for name, value in cascade.macros(dtype, "published", improvements).items()]
    cubin = folder / "cascade.cubin"
    compiler(["-arch=sm_90", "--std=c++17", *macros], cubin)
    listing = subprocess.check_output([triton.knobs.nvidia.nvdisasm.path, "--print-code", cubin], text=True)
    return set(re.findall(r"\b(?:ATOM|LDG|STL)[\w.]*", listing))


@pytest.mark.parametrize("compiler", [with_nvrtc, with_nvcc])
@pytest.mark.parametrize("dtype", cascade.DTYPES[:2], ids=dtype_name)
def test_as_published_both_scopes_get_generic_address_atomics(compiler, dtype, tmp_path):
    if dtype.itemsize == 4:
        expected = {"LDG.E", "ATOM.E.MAX.STRONG.SM", "ATOM.E.MAX.STRONG.GPU"}
    else:  # Shared memory has no 64-bit max, so the generic atomic fails there and a compare-and-swap loop follows.
        expected = {"LDG.E.64", "ATOM.E.MAX.64.STRONG.SM", "ATOM.E.MAX.64.STRONG.GPU", "ATOMS.CAST.SPIN.64"}
    assert opcodes(compiler, tmp_path, dtype) == expected


@pytest.mark.parametrize(("dtype", "atomic"), [(torch.float32, "ATOMS.MAX"), (torch.float64, "ATOMS.CAST.SPIN.64")])
def test_the_improvements_get_shared_memory_atomics_and_16_byte_loads(dtype, atomic, tmp_path):
    found = opcodes(with_nvrtc, tmp_path, dtype, cascade.IMPROVEMENTS)
    assert {atomic, "LDG.E.128"} <= found
    assert not [opcode for opcode in found if opcode.endswith(".STRONG.SM") or opcode.startswith("STL")]
