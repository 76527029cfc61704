"""topklab compile."""

import re
from typing import Annotated

import typer

from topklab.core.errors import CompileError, MissingExtraError
from topklab.kernels.cute.plan import all_sources
from topklab.runtime.cache import cache_dir, compiled, entry_path

_OLDEST = 80


def compile(arch: Annotated[str, typer.Option(help="The GPU's architecture, such as sm_90 for an H100.")]) -> None:
    """Fill the kernel cache with every CuTe DSL kernel, for a host that has no DSL. Needs no GPU.

    The cache is the folder in TOPKLAB_CACHE, or else ~/.cache/topklab.
    """
    # A launch looks under the GPU's plain capability, so sm_90a names the same folder as sm_90.
    named = re.fullmatch(r"(sm_([1-9][0-9]{1,2}))[af]?", arch)
    if not named or int(named[2]) < _OLDEST:
        raise typer.BadParameter(f"expected sm_{_OLDEST} or later, such as sm_90, not {arch!r}", param_hint="--arch")
    arch, sources = named[1], all_sources()
    try:
        with typer.progressbar(sources, label=f"Compiling for {arch}") as progress:
            for source in progress:
                compiled(source, arch)
                if not entry_path(source, arch).is_file():
                    raise OSError(f"cannot write to {cache_dir()}; set TOPKLAB_CACHE to a writable folder")
    except (CompileError, MissingExtraError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from error
    typer.echo(f"{len(sources)} kernels are in {cache_dir() / arch}")
