"""A right shift for a result that is then clamped, and so needs only its low bits."""

from typing import NamedTuple

from amaranth.hdl import Const, Module, Value

from hwgen.blocks.registers import named, resized
from hwgen.blocks.select import choice_cost, choose
from hwgen.numerics import ceil_div
from hwgen.parts import Fabric, Resources


class Shifted(NamedTuple):
    #: The low bits of the result, signed.
    value: Value
    #: Whether those bits hold all of it.
    fits: Value
    #: Whether only zeros were shifted out.
    is_exact: Value


def steps(amount_bits: int) -> list[int]:
    """What a unit of each base-4 digit of the amount shifts by, from the highest digit down."""
    return [1 << bits for bits in reversed(range(0, amount_bits, 2))]


def shift_stage(value: Value, digit: Value, step: int, bits: int) -> Shifted:
    """Shifts a signed value by `digit * step`, on the way to a result of `bits`."""
    # A value that needs more bits than these overflows, whatever shift is still to come.
    kept, amounts = bits + step - 1, range(0, step << len(digit), step)
    signs = [value[amount + kept - 1 :] for amount in amounts]
    return Shifted(
        choose(digit, [resized(value.shift_right(n), kept) for n in amounts]).as_signed(),
        choose(digit, [~top.any() | top.all() for top in signs]),
        choose(digit, [~value[:amount].any() for amount in amounts]),
    )


def shift_right(m: Module, value: Value, amount: Value, bits: int) -> Shifted:
    """All stages in one cycle."""
    fits = is_exact = Const(1)
    for step in steps(len(amount)):
        stage = shift_stage(value, amount[step.bit_length() - 1 :][:2], step, bits)
        value = named(m, stage.value, f"by{step}")
        fits, is_exact = fits & stage.fits, is_exact & stage.is_exact
    return Shifted(value, named(m, fits, "fits"), is_exact)


def shift_cost(width: int, amount_bits: int, bits: int, fabric: Fabric) -> Resources:
    """The cost of `shift_right` for a value of `width`, without `is_exact`."""
    cost = Resources()
    for step in steps(amount_bits):
        kept = min(bits + step - 1, width)
        cost += choice_cost(kept + 1, 4, fabric) + Resources(lut=ceil_div(width - kept, 3))
        width = kept
    return cost
