"""A group of nodes and its folding, as a layer of hardware."""

from functools import lru_cache

import numpy as np

from hwgen.blocks.adders import AdderTree, Term
from hwgen.blocks.multiply import MultiplyAdd
from hwgen.dataflow.compiler.elementwise import ElementwiseChain, number
from hwgen.dataflow.compiler.foldings import Folding
from hwgen.dataflow.compiler.fusion import (
    ELEMENTWISE,
    LOADED_FACTOR,
    BuildContext,
    NodeGroup,
    is_global,
)
from hwgen.dataflow.compiler.window_layers import conv_layer, pool_or_copy_layer
from hwgen.dataflow.hardware.beatwise import ConcatLayer, GlobalPoolLayer, ProductLayer, SumLayer
from hwgen.dataflow.hardware.constants import Constants
from hwgen.dataflow.hardware.elementwise import ElementwiseUnit
from hwgen.dataflow.hardware.interpolation import InterpolationLayer
from hwgen.dataflow.hardware.layer import Layer
from hwgen.dataflow.hardware.links import RegisterSlice
from hwgen.dataflow.hardware.pooling import Reduction
from hwgen.dataflow.hardware.reversal import ReverseLayer
from hwgen.dataflow.hardware.slicing import SliceLayer
from hwgen.dataflow.hardware.state import TOKENS, StateLayer
from hwgen.dataflow.scan import Position
from hwgen.dataflow.stream_format import StreamFormat
from hwgen.model import graph as g
from hwgen.model.graph.curve import shared
from hwgen.numerics import Span


def build_layer(group: NodeGroup, folding: Folding, context: BuildContext) -> Layer:
    node, lanes = group.node, folding.lanes
    if isinstance(node, g.Conv):
        return conv_layer(group, node, folding, context)
    if isinstance(node, g.Input | g.Reshape):
        source = group.sources[0] if group.sources else group.output
        return RegisterSlice(
            group.name,
            context.stream_format(source, lanes),
            context.stream_format(group.output, lanes),
        )
    if isinstance(node, (g.Add, *ELEMENTWISE)):
        return _sum(group, folding, context)
    if isinstance(node, g.Multiply):
        return _product(group, folding, context)
    if isinstance(node, g.Slice):
        return _slice(group, node, folding, context)
    results = context.stream_format(node, lanes)
    units = _units_after(group, context, lanes, folding.scales_in_dsp)
    if isinstance(node, g.State):
        sources = context.stream_format(group.sources[0], lanes), TOKENS
        memory = node.steps, node.carries, _initial_values(node, results, context)
        return StateLayer(group.name, sources, results, units, context.fabric, *memory)
    if isinstance(node, g.Reverse):
        return ReverseLayer(group.name, (results,), results, units, context.fabric)
    if isinstance(node, g.Interpolate):
        fmt = context.stream_format(node.source, lanes)
        cell = fmt.folds * (1 if node.axis else node.shape.width)
        axis = node.source.shape[node.axis], cell, node.positions, node.denominator
        common = group.name, (fmt,), results, units, context.fabric
        return InterpolationLayer(*common, *axis, folding.scales_in_dsp)
    reduction = Reduction(results.element, not isinstance(node, g.SumPool))
    if isinstance(node, g.Concat) or is_global(node):
        parts = tuple(context.stream_format(s, min(lanes, s.shape.channels)) for s in group.sources)
        if isinstance(node, g.Concat):
            return ConcatLayer(group.name, parts, results, units, context.fabric)
        return GlobalPoolLayer(group.name, parts, results, units, context.fabric, reduction)
    return pool_or_copy_layer(group, folding, context, reduction, units)


@lru_cache(maxsize=1 << 10)
def _units_after(
    group: NodeGroup, context: BuildContext, lanes: int, in_dsp: bool
) -> tuple[ElementwiseUnit, ...]:
    chain = ElementwiseChain(
        context, context.stream_format(group.node, lanes), context.spans[group.node], in_dsp
    )
    chain.extend(group.after)
    return chain.units


def _initial_values(node: g.State, fmt: StreamFormat, context: BuildContext) -> Constants:
    pixels = np.pad(node.initial.reshape(-1, fmt.channels), ((0, 0), (0, fmt.spare)), "edge")
    beats = pixels.reshape(-1, fmt.lanes)
    fields = {"entry": (fmt.element, beats if context.reloadable else shared(beats))}
    return Constants(fields, context.fabric, context.reloadable)


def _sum(group: NodeGroup, folding: Folding, context: BuildContext) -> Layer:
    node, lanes, in_dsp = group.node, folding.lanes, folding.scales_in_dsp
    factors, leads = (node.factors, group.before) if isinstance(node, g.Add) else ((1,), ((node,),))
    sources = tuple(context.stream_format(source, lanes) for source in group.sources)
    before, terms = [], []
    for source, fmt, lead, factor in zip(group.sources, sources, leads, factors, strict=True):
        chain = ElementwiseChain(context, fmt, context.spans[source], in_dsp)
        chain.extend(lead)
        is_loaded = context.reloadable and isinstance(node, g.Add) and node.is_scaled
        if is_loaded or factor.bit_count() != 1:
            bounds = LOADED_FACTOR.span if is_loaded else Span(factor, factor)
            chain.gain(number(factor), bounds, chain.span * bounds)
            factor = 1
        before.append(chain.units)
        terms.append(Term(chain.span, factor.bit_length() - 1, factor < 0))
    results = context.stream_format(node, lanes)
    units, tree = (
        _units_after(group, context, lanes, in_dsp),
        AdderTree(tuple(terms), results.element.bits, context.fabric.deep),
    )
    return SumLayer(group.name, sources, results, units, context.fabric, tuple(before), tree)


def _product(group: NodeGroup, folding: Folding, context: BuildContext) -> Layer:
    lanes, in_dsp = folding.lanes, folding.scales_in_dsp
    sources = tuple(context.stream_format(source, lanes) for source in group.sources)
    chains = []
    for source, fmt, lead in zip(group.sources, sources, group.before, strict=True):
        chains.append(ElementwiseChain(context, fmt, context.spans[source], in_dsp))
        chains[-1].extend(lead)
    product = MultiplyAdd(chains[0].span, chains[1].span, Span(0, 0), context.fabric, in_dsp)
    results, units = (
        context.stream_format(group.node, lanes),
        _units_after(group, context, lanes, in_dsp),
    )
    before = tuple(chain.units for chain in chains)
    return ProductLayer(group.name, sources, results, units, context.fabric, before, product)


def _slice(group: NodeGroup, node: g.Slice, folding: Folding, context: BuildContext) -> Layer:
    """A layer that picks channels from a pixel of one beat, or whole beats from a longer pixel."""
    source = context.stream_format(node.source, folding.lanes)
    rows, columns, channels = node.ranges
    folds, lanes = range(1), channels
    if source.folds > 1:
        first, last = channels[0] // source.lanes, channels[-1] // source.lanes
        folds = range(first, last + 1, channels.step)
        lanes = range(min(source.lanes, len(channels)))
    results = context.stream_format(node, len(lanes))
    units = _units_after(group, context, len(lanes), folding.scales_in_dsp)
    size = Position(*node.source.shape[:2], source.folds)
    details = size, (rows, columns, folds), lanes
    return SliceLayer(group.name, (source,), results, units, context.fabric, *details)
