"""Elementwise nodes as hardware units, with their constants laid out by lane."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from hwgen.blocks.mac import LUTS_PER_DSP
from hwgen.blocks.multiply import MultiplyAdd
from hwgen.blocks.requantize import Requantize, port_values
from hwgen.dataflow.compiler.fusion import BuildContext
from hwgen.dataflow.hardware.constants import LUTS_PER_BRAM, Constants
from hwgen.dataflow.hardware.elementwise import (
    Bias,
    Clamp,
    ElementwiseUnit,
    Gain,
    Scale,
)
from hwgen.dataflow.hardware.lookups import Lookup, Search
from hwgen.dataflow.stream_format import StreamFormat
from hwgen.model import graph as g
from hwgen.numerics import IntFormat, Span
from hwgen.numerics.requantize import MAX_SHIFT, Requantizer
from hwgen.util.errors import InputError

_LOADED_MULTIPLIER = IntFormat(32)
_LOADED_OFFSET = IntFormat(MAX_SHIFT + 1)


def number(value: int) -> np.ndarray:
    """A table of one row and one lane."""
    return np.array([[value]])


@dataclass
class ElementwiseChain:
    """Builds elementwise units in series. `fmt` and `span` describe the last one's output."""

    context: BuildContext
    fmt: StreamFormat
    span: Span
    may_use_dsp: bool = True
    units: tuple[ElementwiseUnit, ...] = ()

    def extend(self, nodes: Sequence[g.Node], bias: np.ndarray | None = None) -> None:
        """Appends units for `nodes`. With `bias`, the first is a convolution yet to add it."""
        if bias is not None:
            biased, *nodes = nodes
            if not (nodes and self._absorbs_bias(nodes[0], bias)):
                self._bias(bias, self.context.spans[biased])
                bias = None
        for node in nodes:
            span, offset = self.context.spans[node], np.zeros(1, int) if bias is None else bias
            match node:
                case g.Threshold():
                    self._threshold(node, offset, span)
                case g.Requantize() if self.context.reloadable:
                    self._loaded_scale(node.requantizer, span)
                case g.Requantize():
                    scale = node.requantizer
                    self._scale(replace(scale, offset=scale.offset + offset), span)
                case g.Table():
                    self._table(node, span)
                case g.PixelScale():
                    factors = np.outer(node.rows, node.columns).reshape(-1, 1)
                    self.gain(factors, Span.of(factors), span)
            bias = None

    def _absorbs_bias(self, node: g.Node, bias: np.ndarray) -> bool:
        if isinstance(node, g.Requantize) and not self.context.reloadable:
            return bool(
                (node.requantizer.multiplier == 1).all() and not node.requantizer.nudge.any()
            )
        return isinstance(node, g.Threshold)

    def _append(self, kind: type[ElementwiseUnit], span: Span, *details: object) -> None:
        self.units += (kind(self.fmt, span.format, self.context.fabric, *details),)
        self.fmt, self.span = replace(self.fmt, element=span.format), span

    def _constants(self, **fields: tuple[IntFormat, np.ndarray]) -> Constants:
        return Constants(fields, self.context.fabric, self.context.reloadable)

    def _by_lane(self, values: np.ndarray) -> np.ndarray:
        """Rearranges an entry for each channel, or one for all, as (fold, lane, ...)."""
        fmt = self.fmt
        if len(values) == 1 and not self.context.reloadable:
            return values[None]
        values = np.broadcast_to(values, (fmt.channels, *values.shape[1:]))
        return np.concatenate([values, values[: fmt.spare]]).reshape(
            fmt.folds, fmt.lanes, *values.shape[1:]
        )

    def _bias(self, bias: np.ndarray, span: Span) -> None:
        if bias.any() or self.context.reloadable or span.format != self.fmt.element:
            wrapped = IntFormat(span.format.bits, False)
            constants = self._constants(bias=(wrapped, self._by_lane(bias & wrapped.max)))
            self._append(Bias, span, constants)
        self.span = span

    def gain(self, factors: np.ndarray, bounds: Span, span: Span) -> None:
        product = MultiplyAdd(self.span, bounds, Span(0, 0), self.context.fabric, self.may_use_dsp)
        self._append(Gain, span, self._constants(factor=(bounds.format, factors)), product)

    def _scale(self, scale: Requantizer, span: Span) -> None:
        """Appends the cheaper requantizer: with a shift for each channel, or with one for all.

        One shift saves a shifter, but may take more DSPs or wider constants.
        """
        options, fabric = [scale], self.context.fabric
        if np.ptp(scale.shift):
            with suppress(InputError):
                options.append(scale.aligned())
        built = []
        for option in options:
            block = Requantize.of(option, self.span, fabric, may_use_dsp=self.may_use_dsp)
            fields = {
                k: (Span.of(v).format, self._by_lane(v)) for k, v in port_values(option).items()
            }
            constants = self._constants(**fields or {"none": (IntFormat(1), number(0))})
            cost = block.cost() * self.fmt.lanes + constants.cost()
            price = cost.lut + LUTS_PER_DSP * cost.dsp + LUTS_PER_BRAM * cost.bram36
            built.append((price, constants, block))
        self._append(Scale, span, *min(built, key=lambda option: option[0])[1:])

    def _loaded_scale(self, scale: Requantizer, span: Span) -> None:
        # A dense layer of 16-bit TFLite follows a scale in float64.
        is_long = not _LOADED_MULTIPLIER.holds(Span.of(scale.multiplier))
        multiplier = _LOADED_OFFSET if is_long else _LOADED_MULTIPLIER
        fields = {
            "multiplier": (multiplier, scale.multiplier),
            "extra_shift": (Span(0, MAX_SHIFT).format, scale.shift),
            "offset": (_LOADED_OFFSET, scale.offset),
            "negative_offset": (_LOADED_OFFSET, scale.offset - scale.nudge),
        }
        limit, wide = IntFormat(span.format.bits + 1), IntFormat(span.format.bits + 2).span
        block = Requantize(
            self.span,
            multiplier.span,
            shift=Span(0, MAX_SHIFT),
            offset=_LOADED_OFFSET.span,
            negative_offset=_LOADED_OFFSET.span,
            output=wide,
            fabric=self.context.fabric,
            ties_to_even=scale.ties_to_even,
            may_use_dsp=self.may_use_dsp,
        )
        by_lane = {name: (form, self._by_lane(values)) for name, (form, values) in fields.items()}
        self._append(Scale, wide, self._constants(**by_lane), block)
        limits = {k: (limit, number(getattr(scale, k))) for k in ("zero_point", "low", "high")}
        self._append(Clamp, span, self._constants(**limits))

    def _threshold(self, node: g.Threshold, bias: np.ndarray, span: Span) -> None:
        count, bounds = node.thresholds.shape[1], Span(self.span.low, self.span.high + 1)
        levels = count.bit_length()
        table = np.clip(node.thresholds - bias[:, None], bounds.low, bounds.high)
        falling = np.broadcast_to(node.falling, len(table))
        # Padding with thresholds that all values reach makes counting down an inversion.
        spare = (1 << levels) - 1 - count
        rising = np.pad(table, ((0, 0), (0, spare)), constant_values=bounds.high)
        inverted = np.pad(table, ((0, 0), (spare, 0)), constant_values=bounds.low)
        table = self._by_lane(np.where(falling[:, None], inverted, rising))
        flags, by_level = self._by_lane(falling.astype(int)), []
        for level in range(levels):
            gap, lanes = 1 << (levels - level), []
            for lane in range(table.shape[1]):
                probes = table[:, lane, gap // 2 - 1 :: gap].reshape(-1, 1)
                fields = {"threshold": (bounds.format, probes)}
                if level == levels - 1:
                    flag = flags[:, lane].repeat(1 << level)[:, None]
                    fields["falling"] = IntFormat(1, False), flag
                lanes.append(self._constants(**fields))
            by_level.append(tuple(lanes * (self.fmt.lanes // len(lanes))))
        self._append(Search, span, tuple(by_level), node.base)

    def _table(self, node: g.Table, span: Span) -> None:
        covered = Span(node.start, node.start + node.entries.shape[1] - 1)
        domain = min(self.span, covered, key=lambda values: values.residue_bits)
        bits = domain.residue_bits
        inputs = (np.arange(1 << bits) - domain.low) % (1 << bits) + domain.low
        rows = self._by_lane(node.entries.take(inputs - node.start, axis=1, mode="clip"))
        rows = np.clip(rows, span.low, span.high).swapaxes(0, 1)
        lanes = [self._constants(entry=(span.format, row.reshape(-1, 1))) for row in rows]
        self._append(Lookup, span, tuple(lanes * (self.fmt.lanes // len(lanes))), bits)
