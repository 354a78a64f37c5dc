"""The options that a bare array and a GEMM engine share, and the array that they lead to."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    field_validator,
    model_validator,
)

from hwgen.blocks.float_multiply import TABLE_BITS, FloatMultiply
from hwgen.blocks.mac import densest
from hwgen.blocks.packing import Packing
from hwgen.design import Design
from hwgen.hdl.block import Block
from hwgen.numerics import FP32, FloatFormat, IntFormat, NumberFormat, parse_format
from hwgen.parts import ROUTABLE_SHARE
from hwgen.parts.fabrics import ECP5
from hwgen.systolic import sparsity
from hwgen.systolic.arithmetic import FloatArithmetic, IntArithmetic
from hwgen.systolic.array import Array
from hwgen.systolic.geometry import (
    Geometry,
    Group,
    MacStyle,
    double_pumped,
    finish_in_luts,
    longest_sum,
    pack_columns,
    share_columns,
)
from hwgen.systolic.output_stationary import OsArray
from hwgen.systolic.weight_stationary import WsArray
from hwgen.util.errors import InputError

FormatOption = Annotated[
    NumberFormat, PlainValidator(lambda value: parse_format(str(value))), PlainSerializer(str)
]

DoublePump = Annotated[
    bool, Field(description="Halve the array's DSPs: they run on aclk2x, at twice the clock.")
]

MAX_SIDE = 256
#: The `max_k` of float designs, whose sums may have any length.
_UNLIMITED = 1 << 62
_FLOATS = "bf16, fp16, fp8e4m3 or fp8e5m2"


class ArrayOptions(Design):
    """The size and formats of one systolic array, and the best multipliers for them."""

    rows: int = Field(ge=1, le=MAX_SIDE, description="Rows of cells: activations in a beat.")
    cols: int = Field(ge=1, le=MAX_SIDE, description="Columns of cells: results in a beat.")
    dataflow: Literal["ws", "os"] = Field(
        "ws", description="Weight-stationary or output-stationary."
    )
    activation: FormatOption = Field(
        IntFormat(8), description=f"Format of a: an integer of 2 to 16 bits, {_FLOATS}."
    )
    weight: FormatOption = Field(
        IntFormat(8), description="Format of b. A float given for just one operand applies to both."
    )
    accumulator: FormatOption = Field(
        IntFormat(32), description="Format of the results; fp32 with float operands."
    )
    mac: Literal["auto", "packed", "dsp", "lut"] = Field(
        "auto",
        description="packed: several MACs in a DSP; dsp: one; lut: no DSPs; auto: the best fit.",
    )
    sparsity: Literal["2:4"] | None = Field(
        None, description="At most two non-zero weights in every four along K; doubles the speed."
    )
    double_pump: DoublePump = False

    @field_validator("activation", "weight", "accumulator")
    @classmethod
    def _supported_width(cls, number: NumberFormat, info: ValidationInfo) -> NumberFormat:
        name, is_operand = info.field_name, info.field_name != "accumulator"
        if is_operand and number == FP32:
            raise InputError(f"{name} is fp32, which only accumulators can be. Use {_FLOATS}.")
        most = 16 if is_operand else 64
        if not 2 <= number.bits <= most:
            raise InputError(f"{name} is {number}, but it must have 2 to {most} bits.")
        return number

    @model_validator(mode="after")
    def _can_be_built(self) -> Self:
        self._infer_formats()
        if self.max_k < 1:
            raise InputError(
                f"accumulator {self.accumulator} cannot hold one {self.activation} x {self.weight} "
                f"product. Use {self._accumulator_for(1)} or wider."
            )
        if self.sparsity and self.dataflow == "ws" and self.rows % sparsity.KEPT:
            raise InputError(
                f"rows is {self.rows}, but with sparsity 2:4 each group of four weights fills two "
                "rows. Use an even number, or --dataflow os."
            )
        if self.mac == "packed" and self.is_float:
            raise InputError("mac is packed, but only integers share a DSP. Use --mac auto.")
        if self.mac == "packed" and not self._groups("packed"):
            raise InputError(
                f"mac is packed, but two {self.activation} x {self.weight} products do not fit one "
                f"{self.target.fabric.dsp.name}. Use --mac dsp or auto, or narrower operands."
            )
        if self.double_pump:
            self._check_pumping()
        return self

    def _check_pumping(self) -> None:
        if self.is_float:
            raise InputError(
                f"double_pump is set, but {self.activation} MACs work mostly in LUTs, which cannot "
                "run at twice the clock. Leave it out, or use integers."
            )
        if self.mac == "lut":
            raise InputError(
                "double_pump is set, but mac is lut, so no DSPs multiply. Leave out one."
            )
        if self.target.fabric == ECP5:
            raise InputError(
                f"double_pump is set, but the {self.target.id} is an ECP5, whose open tools add in "
                "LUTs and time no paths between two clocks. Leave it out, or use an AMD part."
            )

    def _infer_formats(self) -> None:
        """Default the omitted formats from a float operand, and refuse a mix with integers."""
        floats = [x for x in (self.activation, self.weight) if isinstance(x, FloatFormat)]
        if floats:
            implied = {"activation": floats[0], "weight": floats[0], "accumulator": FP32}
            vars(self).update({n: x for n, x in implied.items() if n not in self.model_fields_set})
        if type(self.activation) is not type(self.weight):
            raise InputError(
                f"activation is {self.activation} and weight is {self.weight}, but they must be "
                "both integers or both floats. Change one."
            )
        if (self.accumulator != FP32) if floats else isinstance(self.accumulator, FloatFormat):
            raise InputError(
                f"accumulator is {self.accumulator}, but {self.activation} x {self.weight} "
                f"products are summed in {FP32 if floats else 'integers'}. Leave out --accumulator."
            )

    @property
    def is_float(self) -> bool:
        return self.accumulator == FP32

    @property
    def _formats(self) -> tuple[Any, Any, Any]:
        """The three formats, untyped, for code that knows whether they are integers or floats."""
        return self.activation, self.weight, self.accumulator

    @property
    def max_k(self) -> int:
        """The largest K at which no operand values can overflow the accumulator."""
        if self.is_float:
            return _UNLIMITED
        products = longest_sum(*self._formats)
        return sparsity.longest_k(products) if self.sparsity and products > 0 else products

    def _accumulator_for(self, k: int) -> IntFormat:
        activation, weight, accumulator = self._formats
        products = sparsity.most_products(k) if self.sparsity else k
        needed = (activation.span * weight.span * products).format
        signed = needed.signed or accumulator.signed
        return IntFormat(needed.bits + (signed and not needed.signed), signed)

    def _groups(self, style: MacStyle) -> tuple[Group, ...] | None:
        """The column groups with that style of multiplier, or None if it cannot be built."""
        *operands, _ = self._formats
        sparse, in_place = bool(self.sparsity), self.dataflow == "os"
        scalar, vector = operands[::-1] if sparse else operands
        fabric, in_dsp = self.fabric, style != "lut"
        if self.is_float:
            multiply = FloatMultiply(scalar, vector, fabric, in_dsp, skips_zero=sparse)
            return share_columns(FloatArithmetic(multiply), self.cols, 1)
        most = longest_sum(*self._formats)
        terms = most if in_place else min(self.rows, most)
        single = Packing(scalar, vector, terms, fabric, in_place, in_dsp)
        most_lanes = self.rows if sparse and in_place else self.cols
        dense = densest(single, most_lanes) if style == "packed" and most_lanes > 1 else single
        if dense is None:
            return None
        if sparse:
            arithmetic = IntArithmetic(dense, dense.count > 1)
            groups = share_columns(arithmetic, self.cols, 1 if in_place else dense.count)
        else:
            groups = pack_columns(single, dense, self.cols)
        return double_pumped(groups) if self.double_pump and in_dsp else groups

    @property
    def _styles(self) -> list[MacStyle]:
        """The styles of multiplier to try, best first."""
        if self.mac != "auto":
            return [self.mac]
        if not self.is_float:
            return ["packed", "dsp", "lut"]
        is_tiny = sum(x.fraction_bits for x in self._formats[:2]) <= TABLE_BITS
        return ["lut"] if is_tiny else ["dsp", "lut"]

    def around(self, array: Array) -> Block:
        """The design's top block, built around `array`."""
        return array

    def _array_of(self, groups: tuple[Group, ...]) -> WsArray | OsArray:
        kind = WsArray if self.dataflow == "ws" else OsArray
        return kind(Geometry(self.rows, groups, self.accumulator, bool(self.sparsity)))

    def candidates(self, around: Callable[[Array], Block]) -> Iterator[WsArray | OsArray]:
        """The arrays that the options allow, best first."""
        options = [groups for groups in map(self._groups, self._styles) if groups]
        *in_dsps, last = map(self._array_of, options)
        yield from in_dsps
        # LUT and DSP columns can be mixed only for dense integers.
        if in_dsps and not self.is_float and not self.sparsity:
            room = self.target.available.dsp * ROUTABLE_SHARE.dsp
            excess = math.ceil((around(in_dsps[0]).cost().dsp - room) / self.rows)
            if self.double_pump:
                # A column of DSPs serves two groups, unless it is the last and they are odd.
                excess = 2 * excess - len(options[0]) % 2
            if 0 < excess < len(options[0]):
                yield self._array_of(finish_in_luts(options[0], excess))
        if not (self.double_pump and in_dsps):
            yield last

    @cached_property
    def array(self) -> WsArray | OsArray:
        return self.best_array(self.around)

    def best_array(self, around: Callable[[Array], Block]) -> WsArray | OsArray:
        """The first array that fits the part inside `around`, or else the one that is nearest."""
        utilization: dict[WsArray | OsArray, float] = {}
        for array in self.candidates(around):
            utilization[array], _ = self.target.pressure(around(array).cost())
            if utilization[array] <= 1:
                return array
        return min(utilization, key=utilization.__getitem__)

    def build_hardware(self) -> Block:
        return self.around(self.array)

    @property
    def macs_per_cycle(self) -> int:
        """The peak rate. With sparsity, the skipped multiplications count too."""
        return self.rows * self.cols * (2 if self.sparsity else 1)

    def options(self) -> dict[str, Any]:
        """Without `double_pump`, a design file is one that earlier versions read too."""
        options = super().options()
        if not self.double_pump:
            del options["double_pump"]
        return options
