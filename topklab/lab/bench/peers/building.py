"""What `topklab peers` puts into the cache, so that measuring needs neither nvcc nor a network."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from topklab.core.errors import UnsupportedError
from topklab.lab.bench.peers import cub, gvr2, packaged, wheels
from topklab.lab.bench.peers.originals import ORIGINALS
from topklab.lab.bench.settings import Settings

_AT_ONCE = 2  # nvcc takes gigabytes on these headers


def build(settings: Settings, arch: str, python: str = wheels.THIS_PYTHON) -> Iterator[Path]:
    """Each file that the settings' peers need for its workloads, once it is in the cache."""
    libraries = cub.libraries(settings.peers, settings.workloads, arch)
    jobs: list[Callable[[], Path]] = [functools.partial(library.build, download=True) for library in libraries]
    for peer, workload in itertools.product(settings.peers, settings.workloads):
        with contextlib.suppress(UnsupportedError):
            if peer in packaged.RECIPES:
                jobs.append(_builder(packaged.library_for(peer, workload, arch)))
            elif peer == "gvr2":
                gvr2.check(workload)
                jobs.append(gvr2.fetch)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        yield from pool.map(lambda job: job(), dict.fromkeys(jobs))
    for name in settings.peers:
        if name in ORIGINALS:
            yield from ORIGINALS[name].build(settings.workloads, arch, python)


@functools.cache
def _builder(library: packaged.Library) -> Callable[[], Path]:
    """The same object for equal libraries, so that each is built once."""
    return library.build
