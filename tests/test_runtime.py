"""The kernel cache and the launcher's packing."""

import ctypes
import dataclasses
import struct

import pytest

from topklab.core.errors import CompileError, MissingExtraError, require
from topklab.core.files import replacing
from topklab.runtime import driver
from topklab.runtime.cache import compiled, entry_path
from topklab.runtime.launcher import Launch
from topklab.runtime.nvrtc import CudaSource

COPY = """
#include "topklab/vectors.cuh"
using Loaded = topklab::Vector<unsigned, WIDTH>;
extern "C" __global__ void copy(const unsigned* from, Loaded* to) { *to = Loaded::load(from); }
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("TOPKLAB_CACHE", str(tmp_path / "cache é"))
    (tmp_path / "copy.cu").write_text(COPY)
    return CudaSource.of(tmp_path / "copy.cu", "copy", WIDTH=4)


def from_disk(source):
    return compiled.__wrapped__(source, "sm_90")


def test_a_second_process_reads_the_entry_without_compiling(source, monkeypatch):
    built = from_disk(source)
    monkeypatch.setattr(CudaSource, "build", None)
    assert from_disk(source) == built and built.registers > 0 and built.spill_bytes == 0


def test_the_key_covers_constants_architecture_and_headers(source, tmp_path):
    other_width = dataclasses.replace(source, macros=(("WIDTH", "2"),))
    assert len({entry_path(source, "sm_90"), entry_path(source, "sm_80"), entry_path(other_width, "sm_90")}) == 3
    assert "bit_cast(From from)" in source.fingerprint()  # from a header that its header includes


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:-9] + b"123456789"])
def test_a_damaged_entry_is_built_again(source, damage):
    built, path = from_disk(source), entry_path(source, "sm_90")
    whole = path.read_bytes()
    path.write_bytes(damage(whole))
    assert from_disk(source) == built and path.read_bytes() == whole


def test_a_cache_that_cannot_be_written_warns_and_goes_on(source, tmp_path, monkeypatch):
    monkeypatch.setenv("TOPKLAB_CACHE", str(tmp_path / "copy.cu"))
    with pytest.warns(UserWarning, match="set TOPKLAB_CACHE"):
        assert from_disk(source).code.startswith(b"\x7fELF")


def test_a_compile_error_names_the_kernel_and_the_cause(source):
    with pytest.raises(CompileError, match=r"(?s)copy .*sm_90.*\"wide\" is undefined"):
        from_disk(dataclasses.replace(source, macros=(("WIDTH", "wide"),)))


def test_parameters_are_laid_out_as_c_does(monkeypatch):
    seen = []

    def start(parameters):
        pointers = (ctypes.c_void_p * 3).from_address(parameters)
        seen.extend(
            struct.unpack(codes, ctypes.string_at(at, struct.calcsize(codes)))
            for codes, at in zip(("i", "iqI", "f"), pointers, strict=True)
        )

    monkeypatch.setattr(driver, "bind", lambda *shape: start)
    Launch(None, "i iqI f", 1, 32)(-1, 2, 2**40, 3, 0.5)
    assert seen == [(-1,), (2, 2**40, 3), (0.5,)]


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (path := tmp_path / "result").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("result", "old")]


def test_a_missing_package_names_its_extra():
    with pytest.raises(MissingExtraError, match=r"absent_package.*\[report\]"):
        require("absent_package", "report")
