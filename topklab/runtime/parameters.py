"""A kernel's parameters as plain data.

A parameter is a `Value`, or a struct: a dict of values, whose keys are the names of the members in the device code.
tests/test_parameters.py has a C++ compiler compare each struct with its declaration, so a slip fails without a GPU.
"""

from typing import NamedTuple


class Address(NamedTuple):
    """A pointer that is known only when a call is made: so many bytes into one of the call's tensors."""

    tensor: int  # An index into the call's tensors: the inputs, then the outputs, then the scratch buffer.
    offset: int = 0


class Value(NamedTuple):
    code: str  # of the `struct` module
    content: int | float | Address


Struct = dict[str, Value]
Parameter = Value | Struct


def pointer(address: Address | None) -> Value:
    return Value("P", address or 0)


def i64(number: int) -> Value:
    return Value("q", number)


def i32(number: int) -> Value:
    return Value("i", number)


def u32(number: int) -> Value:
    return Value("I", number)


def f32(number: float) -> Value:
    return Value("f", number)


def boolean(flag: bool) -> Value:
    return Value("?", flag)


def values_in(parameter: Parameter) -> list[Value]:
    return list(parameter.values()) if isinstance(parameter, dict) else [parameter]


def signature_of(parameters: tuple[Parameter, ...]) -> str:
    """The parameters' types, in the form that the launcher takes."""
    return " ".join("".join(value.code for value in values_in(parameter)) for parameter in parameters)
