"""Runs the soundness study's GPU experiments, and stores their results. Recording needs neither z3 nor Jupyter."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from topklab.core.files import replacing
from topklab.lab.bench import sources
from topklab.lab.bench.manifest import manifest_of
from topklab.lab.bench.measure import NoGpuError, Progress, no_progress
from topklab.lab.bench.settings import Settings
from topklab.lab.display import Prose
from topklab.lab.studies.soundness import aten, counter, matrix, originals, smallest, stress

FORMAT_VERSION = 2  # Format 1 has nothing of the originals, and so lacks `checks` and `absent`.
STRESS_ROUNDS = 20
_MANIFEST = ("created", "gpu", "driver", "versions", "commit", "seed")

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Evidence:
    """The results of the GPU experiments, as a list of rows for each."""

    manifest: dict[str, Any]
    smallest: Rows
    logits: Rows
    counter: Rows
    aten: Rows
    disagreements: Rows
    stress: Rows
    matrix: Rows
    checks: Rows = dataclasses.field(default_factory=list)
    absent: Rows = dataclasses.field(default_factory=list)  # the originals that were not built, with the reasons

    def broken_promises(self) -> list[str]:
        """Each case in which a variant of ours was wrong, in words."""
        cells = [cell for cell in self.matrix if cell["variant"] and cell["status"] == "failed"]
        return [
            *(f"{cell['kernel']} on {cell['input']} ({', '.join(cell['kinds'])})" for cell in cells),
            *("atomic on whole rows of logits" for row in self.logits if row["kernel"] == "atomic" and row["wrong"]),
            *("atomic in the stress run" for row in self.stress if row["kernel"] == "atomic" and row["wrong"]),
        ]

    def save(self, path: Path) -> None:
        """JSON with a line for each row, so that two recordings can be compared with diff."""
        parts = [
            f'"{name}": [\n' + ",\n".join(map(json.dumps, part)) + "\n]"
            if isinstance(part, list)
            else f'"{name}": {json.dumps(part)}'
            for name, part in ({"format_version": FORMAT_VERSION} | dataclasses.asdict(self)).items()
        ]
        with replacing(path) as draft:
            draft.write_text("{\n" + ",\n".join(parts) + "\n}\n", "utf-8")

    @classmethod
    def load(cls, path: Path) -> "Evidence":
        try:
            stored = json.loads(path.read_bytes())
            if (version := stored["format_version"]) <= FORMAT_VERSION:
                return cls(
                    **{field.name: stored[field.name] for field in dataclasses.fields(cls) if field.name in stored}
                )
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is not a file from `topklab soundness` ({type(error).__name__})") from error
        raise ValueError(f"{path} has format {version}; this topklab reads {FORMAT_VERSION}")


def record(seed: int = 0, stress_rounds: int = STRESS_ROUNDS, progress: Progress = no_progress) -> Evidence:
    """Run the experiments on the current GPU."""
    if stress_rounds < 1:
        raise ValueError(f"stress_rounds must be at least 1, not {stress_rounds}")
    settings = Settings.of(seed=seed)
    if not torch.cuda.is_available():
        raise NoGpuError(f"recording needs a CUDA GPU, and torch {torch.__version__} sees none")
    where = torch.device("cuda", torch.cuda.current_device())
    missing = originals.missing(where)
    built = [name for name in originals.SHAPES if name not in missing]
    subjects = matrix.subjects(where) | {name: originals.subject(name, where) for name in built}
    total = len(subjects) + 4  # The other experiments count as four steps.
    cells: Rows = []
    for done, (name, subject) in enumerate(subjects.items()):
        progress(done, total, name)
        cells += matrix.cells(name, subject, seed)
    progress(total - 4, total, "the originals through check")
    checks = [originals.checked(name, where, seed) for name in built]
    progress(total - 3, total, "against aten")
    compared = aten.compared(where, seed, [kernel for kernel in aten.SIZES if kernel not in missing])
    shrunk = aten.disagreements(where, seed, compared)
    progress(total - 2, total, "stress")
    stressed = stress.stress(where, seed, stress_rounds)
    progress(total - 1, total, "smallest inputs")
    manifest = manifest_of(settings, where)
    evidence = Evidence(
        manifest={key: manifest[key] for key in _MANIFEST},
        smallest=smallest.smallest(where),
        logits=smallest.logits(where),
        counter=counter.on_gpu(where),
        aten=compared,
        disagreements=shrunk,
        stress=stressed,
        matrix=cells,
        checks=checks,
        absent=[{"kernel": name, "reason": reason} for name, reason in missing.items()],
    )
    progress(total, total, "")
    return evidence


def obtain(
    run: str = "auto", seed: int = 0, stress_rounds: int = STRESS_ROUNDS, progress: Progress = no_progress
) -> tuple[Evidence, Prose]:
    """The GPU's evidence, gathered now or taken from a recording, and a sentence about its origin.

    `run` is `live`, a recording such as `h100`, a file's path, or `auto`, which is live if there is a GPU.
    """
    if sources.is_live(run):
        evidence = record(seed, stress_rounds, progress)
        opening = "The GPU findings were made live, with this page,"
    else:
        path = sources.stored_path(run, sources.recordings("soundness", ".json"))
        evidence = Evidence.load(path)
        why = "This machine has no GPU, so the" if run == "auto" else "The"
        opening = f"{why} GPU findings are recorded, not live: {path.name}, made"
    manifest, versions = evidence.manifest, evidence.manifest["versions"]
    return evidence, Prose(
        f"{opening} on an {manifest['gpu']['name']} on {manifest['created'][:10]} (torch {versions['torch']}, "
        f"topklab {versions['topklab']} at commit {manifest['commit'] or 'unknown'}, seed {manifest['seed']}). "
        "The searches and the proofs need no GPU, and ran as this page was made."
    )
