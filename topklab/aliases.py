"""Import paths of earlier releases, and where their names live today.

`import topklab` installs a finder for the paths in `MOVED`. Importing one gives a module that passes every lookup on
to the modules that took its place, so a program written against an earlier release keeps working.
"""

import importlib
import pkgutil
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

# A module that was split has several successors. A package that is gone has none, and only leads to its modules.
MOVED: dict[str, tuple[str, ...]] = {
    "topklab.api": (),
    "topklab.api.reductions": ("topklab.ops.extremes.function", "topklab.ops.extremes.reduce"),
    "topklab.api.register": ("topklab.ops.topk.register",),
    "topklab.charts.sweeps": ("topklab.charts.datacenter", "topklab.charts.landscape", "topklab.charts.heuristics"),
    "topklab.kernels.reduce.blueprint": ("topklab.kernels.reduce.plan_types",),
    "topklab.kernels.routing": (),
    "topklab.kernels.routing.layer": ("topklab.ops.route.layer",),
    "topklab.kernels.sieve.large_k": ("topklab.kernels.sieve.large_k_launch",),
    "topklab.kernels.sieve.limits": ("topklab.kernels.sieve.validation",),
    "topklab.kernels.sieve.shapes": ("topklab.kernels.sieve.plan_types", "topklab.kernels.sieve.sizes"),
    "topklab.lab.cascade": ("topklab.lab.published.cascade",),
    "topklab.lab.distributions": ("topklab.lab.bench.distributions",),
    "topklab.lab.overhead": ("topklab.lab.studies.overhead", "topklab.lab.bench.timing"),
    "topklab.lab.padding": ("topklab.lab.published.streaming",),
    "topklab.lab.routing": ("topklab.lab.studies.routing",),
    "topklab.lab.runs": ("topklab.lab.bench.runs",),
    "topklab.lab.soundness": (),
    "topklab.lab.soundness.evidence": ("topklab.lab.studies.soundness.recording",),
    "topklab.lab.soundness.findings": ("topklab.lab.studies.soundness.findings",),
    "topklab.lab.soundness.planted": ("topklab.lab.studies.soundness.planted",),
    "topklab.lab.soundness.reasoning": ("topklab.lab.studies.soundness.reasoning",),
    "topklab.lab.soundness.search": ("topklab.lab.studies.soundness.search",),
    "topklab.lab.soundness.smallest": ("topklab.lab.studies.soundness.smallest", "topklab.lab.studies.soundness.cases"),
    "topklab.lab.soundness.verdict": (),
    "topklab.lab.sources": ("topklab.lab.bench.sources",),
    "topklab.lab.speed": ("topklab.lab.studies.speed.findings",),
    "topklab.lab.sweeps": (),
    "topklab.lab.sweeps.cases": (),
    "topklab.lab.sweeps.datacenter": (
        "topklab.lab.studies.datacenter.findings",
        "topklab.lab.studies.datacenter.recording",
    ),
    "topklab.lab.sweeps.heuristics": ("topklab.lab.studies.heuristics.findings",),
    "topklab.lab.sweeps.landscape": ("topklab.lab.studies.landscape.findings",),
    "topklab.lab.sweeps.running": ("topklab.lab.bench.sweep",),
    "topklab.lab.sweeps.shapes": ("topklab.lab.studies.shapes.findings",),
    "topklab.lab.sweeps.wording": ("topklab.lab.studies.wording",),
    "topklab.lab.walkthrough": ("topklab.lab.notebook", "topklab.lab.studies.anatomy", "topklab.lab.studies.tour"),
}

# Names that the successors of a module do not have, as `old module:old name` and `new module:new name`.
RENAMED: dict[str, str] = {
    "topklab.lab.soundness.verdict:Verdict": "topklab.lab.studies.soundness.verdict:conclude",
    "topklab.lab.studies:Study": "topklab.lab.report.notebooks:Study",
    "topklab.lab.studies:execute": "topklab.lab.report.notebooks:execute",
    "topklab.lab.studies:select": "topklab.lab.report.notebooks:select",
    "topklab.lab.sweeps.cases:datacenter": "topklab.lab.studies.datacenter:list_cases",
    "topklab.lab.sweeps.cases:heuristics": "topklab.lab.studies.heuristics:list_cases",
    "topklab.lab.sweeps.cases:landscape": "topklab.lab.studies.landscape:list_cases",
    "topklab.lab.sweeps.cases:shapes": "topklab.lab.studies.shapes:list_cases",
    "topklab.lab.sweeps.running:obtain": "topklab.lab.bench.sources:obtain_cases",
    "topklab.lab.walkthrough:Answer": "topklab.lab.display:Verdict",
}


def renamed(module: str, name: str) -> Any:
    """What `module.name` is called today. A module that still exists calls this from its own `__getattr__`."""
    if f"{module}:{name}" not in RENAMED:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return pkgutil.resolve_name(RENAMED[f"{module}:{name}"])


class _Forwarder:
    """The finder and the loader of the modules in `MOVED`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in MOVED:
            return None
        is_package = any(other.startswith(f"{name}.") for other in MOVED)
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Returning None asks Python for an ordinary, empty module."""

    def exec_module(self, module: ModuleType) -> None:
        successors = [importlib.import_module(name) for name in MOVED[module.__name__]]

        def look_up(name: str) -> Any:
            for successor in successors:
                if not name.startswith("__") and hasattr(successor, name):
                    return getattr(successor, name)
            return renamed(module.__name__, name)

        public_names = [name for successor in successors for name in dir(successor) if not name.startswith("_")]
        vars(module).update(__getattr__=look_up, __all__=public_names)

    def get_code(self, name: str) -> CodeType:
        """What `python -m` runs for an old path: its first successor, as a script."""
        return compile(f"import runpy; runpy.run_module({MOVED[name][0]!r}, run_name='__main__')", name, "exec")


def install() -> None:
    sys.meta_path.append(_Forwarder())
