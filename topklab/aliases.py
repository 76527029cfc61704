"""Import paths of earlier releases, and where their names live today.

`import topklab` installs a finder for the paths in `MOVED`. Importing one gives a module that passes every lookup on
to the modules that took its place, so a program written against an earlier release keeps working.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

# A module that was split has several successors. A package that is gone has none, and only leads to its modules.
MOVED: dict[str, tuple[str, ...]] = {
    "topklab.api": (),
    "topklab.api.reductions": ("topklab.ops.extremes.function",),
    "topklab.api.register": ("topklab.ops.topk.register",),
    "topklab.kernels.routing": (),
    "topklab.kernels.routing.layer": ("topklab.ops.route.layer",),
}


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
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        public_names = [name for successor in successors for name in dir(successor) if not name.startswith("_")]
        vars(module).update(__getattr__=look_up, __all__=public_names)

    def get_code(self, name: str) -> CodeType:
        """What `python -m` runs for an old path: its first successor, as a script."""
        return compile(f"import runpy; runpy.run_module({MOVED[name][0]!r}, run_name='__main__')", name, "exec")


def install() -> None:
    sys.meta_path.append(_Forwarder())
