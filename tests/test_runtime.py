"""The kernel cache and the launcher's packing."""

import ctypes
import dataclasses
import re
import struct
from pathlib import Path

import pytest

from topklab.core.errors import CompileError, MissingExtraError, require
from topklab.core.files import replacing
from topklab.kernels.cute.plan import register_source
from topklab.runtime import cute, driver, nvrtc
from topklab.runtime.cache import compiled, entry_path
from topklab.runtime.cubin import Cubin
from topklab.runtime.cute import CuteSource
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


def test_the_text_that_is_hashed_is_the_text_that_is_compiled(source, tmp_path, monkeypatch):
    header = tmp_path / "inner" / "number.cuh"
    header.parent.mkdir()
    header.write_text('#pragma once\n#include "../outer.cuh"\nconstexpr int NUMBER = 1;\n')
    (tmp_path / "outer.cuh").write_text("#pragma once\n  #  include <inner/number.cuh>\n")
    source.path.write_text('#include "outer.cuh"\nextern "C" __global__ void copy(int* to) { *to = NUMBER * WIDTH; }')
    original, other = header.read_text(), dataclasses.replace(source, macros=(("WIDTH", "2"),))
    right = other.build("sm_90")
    from_disk(source)

    header.write_text(original.replace("= 1", "= 7"))  # An edit between two calls of one process, undone later.
    assert from_disk(other) != right
    header.write_text(original)

    def build_after_an_edit(source, arch, files, build=CudaSource.build):
        header.write_text("#error an edit between reading and compiling")
        return build(source, arch, files)

    monkeypatch.setattr(CudaSource, "build", build_after_an_edit)
    assert from_disk(other) == right


def test_cuda_12_and_13_have_entries_of_their_own(source, monkeypatch):
    built = from_disk(source)
    other_major = 25 - built.cuda_major
    foreign = dataclasses.replace(built, code=f"Cuda compilation tools, release {other_major}.0".encode())
    with monkeypatch.context() as patch:
        patch.setattr(nvrtc, "installed_cuda_major", lambda: other_major)
        patch.setattr(CudaSource, "build", lambda *_: foreign)
        assert from_disk(source) == foreign
    assert from_disk(source) == built and len(list(entry_path(source, "sm_90").parent.iterdir())) == 2


@pytest.mark.parametrize(
    ("host", "builder", "is_found"), [(13, 12, True), (13, 13, True), (12, 12, True), (12, 13, False)]
)
def test_a_host_takes_the_cute_kernels_that_its_driver_can_load(source, monkeypatch, host, builder, is_found):
    kernel = register_source(1, False)
    cubin = Cubin("kernel", f"Cuda compilation tools, release {builder}.0".encode())
    monkeypatch.setattr(CuteSource, "build", lambda *_: cubin)
    from_disk(kernel)
    monkeypatch.setattr(cute, "installed_cuda_major", lambda: host)
    monkeypatch.setattr(CuteSource, "build", lambda *_: Cubin("built again", b""))
    assert (from_disk(kernel) == cubin) == is_found


@pytest.mark.parametrize(("gpu", "target"), [(90, 90), (103, 100), (121, 120), (88, 86), (110, None)])
def test_a_gpu_newer_than_the_compiler_gets_the_nearest_earlier_code(source, monkeypatch, gpu, target):
    known_to_12_8 = [80, 86, 87, 89, 90, 100, 101, 120]
    monkeypatch.setattr(nvrtc._library(), "nvrtcGetSupportedArchs", lambda: (0, known_to_12_8))
    monkeypatch.setattr(nvrtc, "_compile", lambda files, options: (" ".join(options).encode(), ""))
    if target is None:
        with pytest.raises(CompileError, match="cannot compile for sm_110"):
            source.build(f"sm_{gpu}")
    else:
        assert f"=sm_{target} ".encode() in source.build(f"sm_{gpu}").code


def test_all_headers_go_together(tmp_path):
    includes = [f'#include "topklab/{header.name}"' for header in sorted(nvrtc.INCLUDE_DIR.glob("topklab/*.cuh"))]
    (tmp_path / "all.cu").write_text("\n".join((*includes, 'extern "C" __global__ void all() {}')))
    assert len(includes) > 10 and CudaSource.of(tmp_path / "all.cu", "all").build("sm_90").code.startswith(b"\x7fELF")


def test_only_one_module_touches_torchs_private_api():
    package = Path(nvrtc.__file__).parents[1]
    private = re.compile(r"\btorch(\.[a-z_]+)*\._[A-Za-z]|^from torch\S* import .*\b_[a-z]", re.M)
    library = (path for path in package.rglob("*.py") if "lab" not in path.relative_to(package).parts)
    assert [path.name for path in library if private.search(path.read_text("utf-8"))] == ["torch_private.py"]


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
