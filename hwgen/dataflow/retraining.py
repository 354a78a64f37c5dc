"""Whether a retrained model can run on the reloadable hardware of an earlier one."""

from dataclasses import replace

from hwgen.dataflow.compiler.fusion import spans_of
from hwgen.model import graph as g
from hwgen.numerics import IntFormat
from hwgen.util.errors import InputError

WAY_OUT = "Reload takes the same layers, sizes and number formats. Generate a new bundle."


def _outline(node: g.Node) -> str:
    article = "an" if node.kind[0] in "aeiou" else "a"
    text = f"{article} {node.kind.replace('_', ' ')} to {node.shape}"
    if window := getattr(node, "window", None):
        text += f" (kernel {window.kernel}, stride {window.stride}, dilation {window.dilation}"
        text += f", padding {window.padding}, groups {getattr(node, 'groups', 1)})"
    if isinstance(node, g.State):
        text += f" (of {node.steps} steps, which {'carries' if node.carries else 'restarts'})"
    if isinstance(node, g.Slice):
        text += f" (from {node.start}, in steps of {node.step})"
    if isinstance(node, g.Interpolate):
        text += f" (from {node.start}, in steps of {node.step}, over {node.denominator})"
    return text


def conformed(new: g.Graph, old: g.Graph) -> g.Graph:
    """`new` with the names, weight formats and loaded factors of `old`.

    Raises an `InputError` that says where they differ in anything but their values.
    """
    for node, earlier in zip(new.nodes, old.nodes, strict=False):
        if (given := _outline(node)) != (built := _outline(earlier)):
            name = old.names[earlier]
            raise InputError(f"{name} is {built}, but the new model has {given}.\n{WAY_OUT}")
    if len(new.nodes) != len(old.nodes):
        counts = f"{len(new.nodes)} nodes, but the bundle's has {len(old.nodes)}"
        raise InputError(f"the new model has {counts}.\n{WAY_OUT}")
    matches = dict(zip(new.nodes, old.nodes, strict=True))

    def conform(node: g.Node, original: g.Node) -> g.Node:
        earlier = matches[original]
        if isinstance(node, g.Conv) and isinstance(earlier, g.Conv):
            number = earlier.weight_format
            assert number is not None
            if not (node.bipolar if number == IntFormat(1) else number.holds(node.weight_span)):
                name = old.names[earlier]
                raise InputError(f"the new weights of {name} are not {number}.\n{WAY_OUT}")
            node = replace(node, weight_format=number)
        if isinstance(node, g.Add) and isinstance(earlier, g.Add):
            node = replace(node, from_scales=earlier.is_scaled)
        if (node.name, node.label) != (earlier.name, earlier.label):
            node = replace(node, name=earlier.name, label=earlier.label)
        return node

    new = new.rewritten(conform)
    spans = (spans_of(graph, reloadable=True).values() for graph in (new, old))
    for name, given_span, built_span in zip(old.names.values(), *spans, strict=True):
        if given_span.format != built_span.format:
            formats = f"{built_span.format}, but {given_span.format} in the new model"
            raise InputError(f"{name} gives {formats}.\n{WAY_OUT}")
    return new
