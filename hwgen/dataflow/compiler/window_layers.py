"""The layers that scan a line buffer: convolutions, pools, and those that only move data."""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from hwgen.blocks.memory import Storage
from hwgen.dataflow.compiler.elementwise import ElementwiseChain, number
from hwgen.dataflow.compiler.foldings import Folding, LoopBounds, weight_format
from hwgen.dataflow.compiler.fusion import (
    BuildContext,
    NodeGroup,
    is_padded,
    product_sum,
    tap_span,
)
from hwgen.dataflow.hardware.constants import ConstantMemory, Constants, bits_of
from hwgen.dataflow.hardware.dots import Dots
from hwgen.dataflow.hardware.dsp_dots import DspDots
from hwgen.dataflow.hardware.elementwise import ElementwiseUnit
from hwgen.dataflow.hardware.fixed_dots import FixedDots
from hwgen.dataflow.hardware.layer import Layer
from hwgen.dataflow.hardware.line_buffer import LineBuffer
from hwgen.dataflow.hardware.lut_dots import LutDots
from hwgen.dataflow.hardware.pooling import Pool, Reduction
from hwgen.dataflow.hardware.windows import WindowLayer
from hwgen.dataflow.hardware.xnor import FixedXnorDots, XnorDots
from hwgen.dataflow.scan import Loop, Position, Scan, tap_choices, window_scan
from hwgen.dataflow.stream_format import StreamFormat
from hwgen.model import graph as g
from hwgen.numerics import IntFormat, Span, ceil_div

STORAGE: dict[str | None, Storage] = {"lut": "distributed", "bram": "block", "uram": "ultra"}
_DOTS: dict[str | None, type[Dots]] = {"dsp": DspDots, "lut": LutDots, "xnor": XnorDots}


def _window_scan(work: LoopBounds, folding: Folding) -> Scan:
    return _scan_of(work, Folding(folding.inputs, folding.outputs, folding.lanes, folding.taps))


@lru_cache(maxsize=1 << 10)
def _scan_of(work: LoopBounds, folding: Folding) -> Scan:
    node, inputs = work.node, min(folding.inputs, work.inputs)
    at_once, folds = work.groups_at_once(folding), ceil_div(work.inputs, inputs)
    passes = (
        Loop("groups", ceil_div(work.groups, at_once), Position(fold=folds)),
        Loop("passes", ceil_div(work.outputs, folding.outputs // at_once)),
    )
    within = (Loop("folds", folds, Position(fold=1)),)
    scan = window_scan(node.source.shape, folding.inputs, node.window, folding.taps, passes, within)
    return replace(scan, pause=max(ceil_div(folding.outputs, folding.lanes) - scan.steps, 0))


def _copy_scan(node: g.Node, lanes: int) -> Scan:
    """The scan of a node that only moves data: padding, upsampling or depth-to-space."""
    height, width, channels = node.sources[0].shape
    size, start = Position(height, width, ceil_div(channels, lanes)), Position()
    folds = Loop("folds", ceil_div(node.shape.channels, lanes), Position(fold=1))
    if isinstance(node, g.Pad):
        start = Position(-node.padding[0], -node.padding[2], -node.channels[0] // lanes)
        height, width, _ = node.shape
    down = across = Loop("once", 1)
    if isinstance(node, g.Upsample):
        down, across = Loop("row_copies", node.factors[0]), Loop("copies", node.factors[1])
    if isinstance(node, g.DepthToSpace):
        down = Loop("block_rows", node.block[0], Position(fold=node.block[1] * folds.length))
        across = Loop("block_columns", node.block[1], Position(fold=folds.length))
    rows, columns = Loop("rows", height, Position(1)), Loop("columns", width, Position(0, 1))
    return Scan(size, start, (rows, down, columns, across, folds))


def _buffer(
    node: g.Node, scan: Scan, folding: Folding, context: BuildContext
) -> tuple[LineBuffer, Constants | None]:
    """The line buffer, and any loaded padding value. Scheduling sets the final depth."""
    (source,) = node.sources
    element = tap_span(node, context.spans[source]).format
    value = getattr(node, "fill", source.span.low) if is_padded(node) else 0
    fill, memory = Span(value, value), None
    if context.reloadable and is_padded(node):
        fill = element.span
        memory = Constants({"fill": (element, number(value))}, context.fabric, writable=True)
    turnover = max(scan.beats - scan.travel(scan.strides, 0, scan.forward_depth), 0)
    fmt, depth = context.stream_format(source, folding.inputs), scan.least_depth + turnover + 2
    masks_spare_lanes = (
        folding.arithmetic == "xnor" and getattr(node, "groups", 0) == 1 and fmt.spare > 0
    )
    storage = STORAGE.get(folding.buffer)
    return LineBuffer(
        scan, fmt, element, fill, depth, context.fabric, storage, masks_spare_lanes
    ), memory


def _arranged(node: g.Conv, folding: Folding) -> np.ndarray:
    """The weights as (step of a pixel, group, output, product), with zeros in spare lanes."""
    work = LoopBounds(node)
    groups = work.groups_at_once(folding)
    taps, inputs = tap_choices(node.window)[folding.taps], min(folding.inputs, work.inputs)
    at_once = groups, folding.outputs // groups, *taps, inputs
    weights = node.weights.reshape(work.groups, work.outputs, *node.window.kernel, work.inputs)
    pairs = list(zip(weights.shape, at_once, strict=True))
    weights = np.pad(weights, [(0, -size % part) for size, part in pairs])
    weights = weights.reshape([n for size, part in pairs for n in (ceil_div(size, part), part)])
    return weights.transpose(0, 2, 4, 6, 8, 1, 3, 5, 7, 9).reshape(
        work.rows(folding), *at_once[:2], -1
    )


def _dots_class(node: g.Conv, arithmetic: str | None) -> type[Dots]:
    return _DOTS.get(arithmetic) or (FixedXnorDots if node.bipolar else FixedDots)


def _weight_bits(node: g.Conv, folding: Folding, dots: Dots) -> np.ndarray:
    codes = dots.encode(_arranged(node, folding))
    return bits_of(codes.reshape(len(codes), -1), dots.weight.bits)


@lru_cache(maxsize=1 << 10)
def _sum_offset(node: g.Conv, arithmetic: str | None, element: IntFormat) -> np.ndarray:
    return _dots_class(node, arithmetic).sum_offset(
        node.weights.reshape(len(node.bias), -1), element
    )


@lru_cache(maxsize=1 << 10)
def _after_conv(
    group: NodeGroup, context: BuildContext, arithmetic: str | None, lanes: int, in_dsp: bool
) -> tuple[StreamFormat, tuple[ElementwiseUnit, ...]]:
    """The accumulators' format, just wide enough for this arithmetic, and the units after them."""
    node = group.node
    assert isinstance(node, g.Conv)
    source, kind = context.spans[node.source], _dots_class(node, arithmetic)
    element = tap_span(node, source).format
    bias = node.bias - _sum_offset(node, arithmetic, element)
    span = Span(int((node.low - bias).min()), int((node.high - bias).max()))
    if context.reloadable:
        lifted = Span(0, element.max - element.min) * node.weights[0].size
        by_kind = {XnorDots: lifted, LutDots: lifted * weight_format(node, context, "lut").span}
        span = by_kind.get(kind, product_sum(node, source))
    fmt = replace(context.stream_format(node, lanes), element=span.format)
    chain = ElementwiseChain(context, fmt, span, in_dsp)
    chain.extend((node, *group.after), bias)
    return fmt, chain.units


@lru_cache(maxsize=1 << 10)
def _kernels(node: g.Conv, folding: Folding, context: BuildContext, bits: int) -> tuple[Dots, ...]:
    work, weight = LoopBounds(node), weight_format(node, context, folding.arithmetic)
    groups, element = (
        work.groups_at_once(folding),
        tap_span(node, context.spans[node.source]).format,
    )
    common = element, weight, work.length(folding), folding.outputs // groups, bits, context.fabric
    kind = _dots_class(node, folding.arithmetic)
    if not kind.FIXED:
        return (kind(*common),) * groups
    by_group = [tuple(map(tuple, rows)) for rows in _arranged(node, folding)[0].tolist()]
    if kind is FixedXnorDots:
        return tuple(FixedXnorDots(*common, weights) for weights in by_group)
    kernels = [FixedDots(*common, weights) for weights in by_group]
    latency = max(kernel.latency for kernel in kernels)
    return tuple(k if k.latency == latency else replace(k, least_latency=latency) for k in kernels)


def conv_layer(group: NodeGroup, node: g.Conv, folding: Folding, context: BuildContext) -> Layer:
    work = LoopBounds(node)
    buffer, fill = _buffer(node, _window_scan(work, folding), folding, context)
    arithmetic, in_dsp = folding.arithmetic, folding.scales_in_dsp
    results, units = _after_conv(group, context, arithmetic, folding.lanes, in_dsp)
    shape = Folding(folding.inputs, folding.outputs, 1, folding.taps, arithmetic)
    kernels, memory = _kernels(node, shape, context, results.element.bits), None
    if arithmetic != "constant":
        memory = ConstantMemory(
            folding.outputs * work.length(folding) * kernels[0].weight.bits,
            work.rows(folding),
            STORAGE[folding.weights],
            context.fabric,
            context.reloadable,
            partial(_weight_bits, node, folding, kernels[0]),
            is_draft=True,
        )
    details = Reduction(results.element), folding.outputs, results, units
    return WindowLayer(group.name, buffer, kernels, *details, memory, fill)


def pool_or_copy_layer(
    group: NodeGroup,
    folding: Folding,
    context: BuildContext,
    reduction: Reduction,
    units: tuple[ElementwiseUnit, ...],
) -> Layer:
    """A node that only moves data is built as a pool of one tap."""
    node, lanes = group.node, folding.lanes
    results = context.stream_format(node, lanes)
    if isinstance(node, g.MaxPool | g.SumPool):
        scan = _window_scan(LoopBounds(node), folding)
    else:
        scan = _copy_scan(node, lanes)
    buffer, fill = _buffer(node, scan, folding, context)
    kernels = (
        Pool(buffer.element, folding.taps, reduction, context.fabric.deep),
    ) * folding.outputs
    details = reduction, folding.outputs, results, units
    return WindowLayer(group.name, buffer, kernels, *details, fill=fill)
