"""The disk cache of cubins, keyed by source, constants, architecture and the major version of CUDA.

An entry is a line with the SHA-256 of the rest, a line of JSON, then the cubin. One that is damaged is built again.
"""

import dataclasses
import functools
import hashlib
import json
import os
import warnings
from pathlib import Path

from topklab.core.files import replacing
from topklab.runtime.cubin import Cubin, Files, Source
from topklab.runtime.released_keys import RELEASED_KEYS

FORMAT = 1  # part of the key, so that releases with different entries can share a folder


def cache_dir() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "topklab"
    return Path(os.environ.get("TOPKLAB_CACHE") or default).expanduser()


def entry_path(source: Source, arch: str) -> Path:
    """Where the cache holds a kernel for this host, or else where it would look first."""
    paths = _usable_paths(source, arch, source.read())
    return next((path for path in paths if path.is_file()), paths[0])


@functools.cache
def compiled(source: Source, arch: str) -> Cubin:
    """The cubin from the cache, built and stored first if it is not there."""
    files = source.read()
    for path in _usable_paths(source, arch, files):
        cubin = _read(path)
        if cubin and cubin.cuda_major in source.usable_cuda_majors():
            return cubin
    cubin = source.build(arch, files)
    _write(_path(source, arch, f"{_key(source, files)}.cu{cubin.cuda_major}"), cubin)
    return cubin


def _usable_paths(source: Source, arch: str, files: Files) -> list[Path]:
    """The paths to try, in order. The last has no CUDA version in its name, to find entries of release 0.1.0."""
    key = _key(source, files)
    names = [f"{key}.cu{major}" for major in source.usable_cuda_majors()]
    return [_path(source, arch, name) for name in (*names, RELEASED_KEYS.get(key, key))]


def _key(source: Source, files: Files) -> str:
    return hashlib.sha256(f"{FORMAT} {source.fingerprint(files)}".encode()).hexdigest()[:32]


def _path(source: Source, arch: str, name: str) -> Path:
    return cache_dir() / arch / f"{source.label}-{name}.kernel"


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()


def _read(path: Path) -> Cubin | None:
    try:
        checksum, _, body = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    if checksum != _checksum(body):
        return None
    header, _, code = body.partition(b"\n")
    return Cubin(code=code, **json.loads(header))


def _write(path: Path, cubin: Cubin) -> None:
    header = dataclasses.asdict(cubin)
    body = b"\n".join((json.dumps({name: header[name] for name in header if name != "code"}).encode(), cubin.code))
    try:
        with replacing(path) as draft:
            draft.write_bytes(_checksum(body) + b"\n" + body)
    except OSError as error:
        warnings.warn(
            f"cannot write to the kernel cache {cache_dir()} ({error.strerror}), so every process compiles anew; "
            "set TOPKLAB_CACHE to a writable folder",
            stacklevel=2,
        )
