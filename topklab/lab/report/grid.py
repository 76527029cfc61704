"""A grid of parameters in YAML: for each study, its parameters, each with a value or a list of values.

Values stay text until their parameter gives them a type, so YAML's guesses (`no`, `010`, `1e3`) play no part.
"""

from collections.abc import Iterator
from pathlib import Path

import yaml

from topklab.lab.report.notebook_files import is_path

Grid = dict[str, dict[str, list[str]]]

_EXAMPLE = "as in `speed: {run: [h100, h200]}`"


def read_grid(path: Path) -> Grid:
    """A notebook's path in the grid is relative to the grid's file, so that the two can move together."""
    try:
        with path.open("rb") as file:
            root = yaml.compose(file, yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from None
    if not (root and root.value):
        raise ValueError(f"{path} names no study; expected studies with their parameters, {_EXAMPLE}")
    grid = {}
    for study, parameters in _entries(root, "studies with their parameters"):
        key = str(path.parent / Path(study).expanduser()) if is_path(study) else study
        grid[key] = {name: _values(name, values) for name, values in _entries(parameters, f"the parameters of {study}")}
    return grid


def _entries(node: yaml.Node, what: str) -> Iterator[tuple[str, yaml.Node]]:
    if _is_null(node):
        return
    if not isinstance(node, yaml.MappingNode):
        raise _error(node, f"expected {what}, {_EXAMPLE}")
    seen = set()
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _error(key, "expected a name")
        if key.value in seen:
            raise _error(key, f"{key.value!r} is given twice; put its values into one list")
        seen.add(key.value)
        yield key.value, value


def _values(name: str, node: yaml.Node) -> list[str]:
    items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    if not items or not all(isinstance(item, yaml.ScalarNode) and not _is_null(item) for item in items):
        raise _error(node, f'{name!r} takes a value or a list of values; quote an empty text ("") or a list ("[1, 2]")')
    for item in items:
        if len(items) > 1 and node.flow_style and item.style is None and "=" in item.value:  # type: ignore[attr-defined]
            raise _error(item, f'inside [...] a comma ends a value, so quote a shape, as in "64x4096,{item.value}"')
    return [item.value for item in items]


def _is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def _error(node: yaml.Node, message: str) -> ValueError:
    return ValueError(f"{node.start_mark.name}, line {node.start_mark.line + 1}: {message}")
