"""A notebook's parameters: their defaults, read without running it, and the values that text gives them."""

import ast
from collections.abc import Iterator, Mapping
from typing import Any

import nbformat
from IPython.core.inputtransformer2 import TransformerManager

# An expression that has only these parts, such as `1 << 20`, needs nothing from the rest of the notebook.
_CONSTANT_PARTS = (ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.BinOp, ast.UnaryOp)
_THEIR_OPERATORS = (ast.operator, ast.unaryop, ast.Load)


def defaults_of(notebook: nbformat.NotebookNode) -> dict[str, Any]:
    """The names that the parameters cell assigns, with their values. A value that needs other code to run is None."""
    cell = _parameters_cell(notebook)
    if cell is None:
        return {}
    python = TransformerManager().transform_cell(cell.source)  # The cell may have magics, such as %env.
    found: dict[str, Any] = {}
    for statement in ast.parse(python).body:
        if isinstance(statement, ast.Assign):
            for target in statement.targets:
                found.update(_assigned(target, statement.value))
        elif isinstance(statement, ast.AnnAssign):
            found.update(_assigned(statement.target, statement.value))
    return found


def parse_like(default: Any, name: str, text: str) -> Any:
    """The text as a value of the default's type. Where the default is None, a Python literal, or else the text."""
    kind = type(default)
    try:
        if kind is bool:
            return {"true": True, "false": False}[text.lower()]
        if kind in (int, float, str):
            return kind(text)
        value = ast.literal_eval(text.strip())
        if default is None or type(value) is kind:
            return value
        if {kind, type(value)} == {list, tuple}:
            return kind(value)
    except (KeyError, SyntaxError, TypeError, ValueError):
        if default is None:
            return text
    raise ValueError(f"parameter {name!r} takes a value like {default!r}, not {text!r}")


def inject(notebook: nbformat.NotebookNode, parameters: Mapping[str, Any]) -> None:
    """Add a cell that sets the parameters, after the parameters cell and in place of one from an earlier run.

    papermill would do this too, but it turns a tuple into a string.
    """
    cells = [cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.get("tags", ())]
    if parameters:
        source = "\n".join(f"{name} = {_as_python(value)}" for name, value in parameters.items())
        defaults = _parameters_cell(notebook)
        place = 0 if defaults is None else cells.index(defaults) + 1
        cells.insert(place, nbformat.v4.new_code_cell(source, metadata={"tags": ["injected-parameters"]}))
    notebook.cells = cells


def _as_python(value: Any) -> str:
    text = repr(value)
    return f"float({text!r})" if text in ("inf", "-inf", "nan") else text


def _parameters_cell(notebook: nbformat.NotebookNode) -> nbformat.NotebookNode | None:
    code = (cell for cell in notebook.cells if cell.cell_type == "code")
    return next((cell for cell in code if "parameters" in cell.metadata.get("tags", ())), None)


def _assigned(target: ast.expr, value: ast.expr | None) -> Iterator[tuple[str, Any]]:
    if isinstance(target, ast.Name):
        yield target.id, _constant(value)
    elif isinstance(target, ast.Tuple | ast.List):
        values = value.elts if isinstance(value, ast.Tuple | ast.List) else []
        for number, part in enumerate(target.elts):
            yield from _assigned(part, values[number] if len(values) == len(target.elts) else None)


def _constant(value: ast.expr | None) -> Any:
    if value is None or not all(isinstance(node, _CONSTANT_PARTS + _THEIR_OPERATORS) for node in ast.walk(value)):
        return None
    try:
        return eval(ast.unparse(value), {})
    except (ArithmeticError, TypeError, ValueError):  # The run will fail at this line, and report it.
        return None
