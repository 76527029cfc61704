"""Facts about ordered keys, proved or refuted by z3 for every bit pattern of a dtype.

The value of a float's bits comes from z3's own theory of IEEE 754, so the proofs do not rest on our reading of it. The
maps from values to keys are written again here as z3 formulas. A slip in copying them would prove something about the
wrong map, so `transcription_errors` compares the formulas with the Python code that the models run.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from topklab.core.errors import require
from topklab.core.keys import DTYPES, bits_of, ordered_keys, signed_key
from topklab.lab.check.inputs import Draw, Shape
from topklab.lab.published import cascade

z3 = require("z3", "report")

Term = Any  # an expression of z3
# The bits of the exponent and of the significand. z3 counts the hidden bit too.
_FLOATS = {torch.float16: (5, 11), torch.bfloat16: (8, 8), torch.float32: (8, 24), torch.float64: (11, 53)}


class Number:
    """An element of a dtype, whose bits are a z3 term."""

    def __init__(self, bits: Term, dtype: torch.dtype) -> None:
        width = 8 * dtype.itemsize
        self.bits, self.dtype = bits, dtype
        self.ones = (1 << width) - 1
        self.sign = 1 << (width - 1) if dtype.is_signed else 0
        # An integer needs no value beside its bits.
        self.value = z3.fpBVToFP(bits, z3.FPSort(*_FLOATS[dtype])) if dtype in _FLOATS else None
        self.is_nan = z3.BoolVal(False) if self.value is None else z3.fpIsNaN(self.value)

    def is_less(self, other: "Number") -> Term:
        if self.value is not None:
            return z3.fpLT(self.value, other.value)
        return self.bits < other.bits if self.sign else z3.ULT(self.bits, other.bits)

    def equals(self, other: "Number") -> Term:
        return self.bits == other.bits if self.value is None else z3.fpEQ(self.value, other.value)

    def ranks_below(self, other: "Number") -> Term:
        """The order that topklab promises: numbers by value, and every NaN above all of them."""
        return z3.And(z3.Not(self.is_nan), z3.Or(other.is_nan, self.is_less(other)))

    def key(self) -> Term:
        """topklab's unsigned key, as in keys.cuh. Both zeros share one key, and so do all NaNs."""
        if self.value is None:
            return self.bits ^ self.sign
        infinity = self.constant(torch.inf).bits
        magnitude = self.bits & (self.sign - 1)
        number = z3.If(self.bits < 0, self.sign - magnitude, self.sign + magnitude)
        return z3.If(z3.UGT(magnitude, infinity), self.sign + infinity + 1, number)

    def published_key(self) -> Term:
        """CUB's radix-sort key. Triton's streaming top-k maps floats in the same way."""
        flipped = self.bits ^ self.sign
        return flipped if self.value is None else z3.If(self.bits < 0, self.bits ^ self.ones, flipped)

    def constant(self, value: float) -> "Number":
        return Number(z3.BitVecVal(int(bits_of(torch.tensor(value, dtype=self.dtype))), self.bits.size()), self.dtype)


class Claim(NamedTuple):
    """A statement that should hold for any two elements of each of these dtypes."""

    text: str
    dtypes: tuple[torch.dtype, ...]
    holds: Callable[[Number, Number], Term]
    elements: int = 2  # A claim about one element ignores the second, which is then left out of a counterexample.
    about_topklab: bool = False


class Proof(NamedTuple):
    claim: Claim
    dtype: torch.dtype
    counterexample: torch.Tensor | None


def _same_order(a: Number, b: Number) -> Term:
    return z3.ULT(a.key(), b.key()) == a.ranks_below(b)


def _reversed_order(a: Number, b: Number) -> Term:
    return z3.ULT(~a.key(), ~b.key()) == b.ranks_below(a)


def _keeps_order(a: Number, b: Number) -> Term:
    return z3.Implies(a.is_less(b), z3.ULT(a.published_key(), b.published_key()))


def _keeps_ties(a: Number, b: Number) -> Term:
    return z3.Implies(a.equals(b), a.published_key() == b.published_key())


def _nan_is_highest(a: Number, b: Number) -> Term:
    return z3.Implies(z3.And(a.is_nan, z3.Not(b.is_nan)), z3.UGT(a.published_key(), b.published_key()))


def _no_number_below(sentinel: cascade.Sentinel) -> Callable[[Number, Number], Term]:
    return lambda a, _: z3.Or(a.is_nan, z3.UGE(a.published_key(), cascade.sentinel_key(a.dtype, sentinel)))


def _nothing_below_padding(a: Number, _: Number) -> Term:
    return z3.UGE(a.published_key(), a.constant(-torch.inf).published_key())


_PUBLISHED = (*DTYPES, torch.uint32, torch.uint64)
SENTINEL = Claim("No number is below the published sentinel", cascade.DTYPES, _no_number_below("published"), 1)
ZEROS = Claim("Equal numbers have equal published keys", tuple(_FLOATS), _keeps_ties)
PADDING = Claim("No element is below -inf padding", tuple(_FLOATS)[:3], _nothing_below_padding, 1)
CLAIMS = (
    Claim("topklab's keys rank as the contract does", DTYPES, _same_order, about_topklab=True),
    Claim("Inverted, they rank for largest=False", DTYPES, _reversed_order, about_topklab=True),
    Claim("The published keys keep the order of numbers", _PUBLISHED, _keeps_order),
    Claim("No number is below the corrected sentinel", cascade.DTYPES, _no_number_below("lowest"), 1),
    SENTINEL,
    ZEROS,
    Claim("A NaN's published key is above every number's", tuple(_FLOATS), _nan_is_highest),
    PADDING,
)


def prove(claim: Claim, dtype: torch.dtype) -> Proof:
    """Ask z3 for elements that break the claim. If it shows that there are none, the claim is proved."""
    numbers = [Number(z3.BitVec(name, 8 * dtype.itemsize), dtype) for name in "ab"]
    solver = z3.SolverFor("QF_FPBV")
    solver.add(z3.Not(claim.holds(*numbers)))
    if solver.check() == z3.unsat:
        return Proof(claim, dtype, None)
    model = solver.model()  # This raises if z3 gave up, so an undecided claim never counts as refuted.
    bits = [model.eval(number.bits, model_completion=True).as_signed_long() for number in numbers[: claim.elements]]
    return Proof(claim, dtype, bits_of(torch.empty(0, dtype=dtype)).new_tensor(bits).view(dtype))


def prove_all() -> list[Proof]:
    return [prove(claim, dtype) for claim in CLAIMS for dtype in claim.dtypes]


def transcription_errors(dtype: torch.dtype, seed: int = 0) -> int:
    """On how many extreme and random bit patterns a formula differs from the Python that the models run."""
    draw = Draw(Shape(1, 64, 1), dtype, seed)
    x = torch.cat([bits_of(draw.extremes()).unique(), bits_of(draw.any_bits())[0, :12]]).view(dtype)
    a = Number(z3.BitVec("a", 8 * dtype.itemsize), dtype)
    errors = 0
    formulas = a.key(), a.published_key()
    for bits, *keys in zip(bits_of(x).tolist(), ordered_keys(x).tolist(), cascade.keys_of(x), strict=True):
        given = (a.bits, z3.BitVecVal(bits, a.bits.size()))
        ours, published = (z3.simplify(z3.substitute(formula, given)).as_long() for formula in formulas)
        errors += [signed_key(ours, dtype), published] != keys
    return errors
