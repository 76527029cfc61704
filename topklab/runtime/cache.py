"""The disk cache of cubins, keyed by source, constants and architecture.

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
from topklab.runtime.cubin import Cubin, Source

FORMAT = 1  # part of the key, so that releases with different entries can share a folder


def cache_dir() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "topklab"
    return Path(os.environ.get("TOPKLAB_CACHE") or default).expanduser()


def entry_path(source: Source, arch: str) -> Path:
    key = hashlib.sha256(f"{FORMAT} {source.fingerprint()}".encode()).hexdigest()
    return cache_dir() / arch / f"{source.label}-{key[:32]}.kernel"


@functools.cache
def compiled(source: Source, arch: str) -> Cubin:
    """The cubin from the cache, built and stored first if it is not there."""
    path = entry_path(source, arch)
    cubin = _read(path)
    if cubin is None:
        cubin = source.build(arch)
        _write(path, cubin)
    return cubin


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
