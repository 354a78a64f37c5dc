"""A pipeline's reports, its part of the bundle's manual, and its floorplan constraints."""

from collections.abc import Sequence
from typing import Any

from hwgen.dataflow.chain.plan import PartChain
from hwgen.dataflow.compiler.foldings import LoopBounds, weight_format
from hwgen.dataflow.compiler.fusion import NodeGroup
from hwgen.dataflow.compiler.plan import LayerInstance, PipelinePlan
from hwgen.dataflow.hardware.loader import REGISTERS
from hwgen.dataflow.hardware.windows import WindowLayer
from hwgen.dataflow.port_names import has_one_of_each, port_names
from hwgen.dataflow.stream_format import StreamFormat
from hwgen.design import Floorplan, Stage
from hwgen.interface import CORE
from hwgen.model import graph as g
from hwgen.parts import Part
from hwgen.util.reports import Report, Section, cell_text

_SEVERAL_PORTS = (
    "Serve all ports at the same time, each from its own DMA channel or thread. Any of them may "
    "pause for any time: nothing is lost, and the pipeline goes on when it resumes. But the other "
    "ports soon wait for a paused one, so a host hangs if it finishes a frame on one port before "
    "it starts on another. The latency and the interval hold while no port pauses."
)


def multipliers(plan: PipelinePlan, group: NodeGroup) -> int:
    folding = plan.foldings[group]
    is_conv = isinstance(group.node, g.Conv)
    return folding.outputs * LoopBounds(group.node).length(folding) if is_conv else 0  # type: ignore[arg-type]


def stages(plan: PipelinePlan) -> list[Stage]:
    names, listed = {group.output: group.name for group in plan.foldings}, []
    for group, cost in plan.costs.items():
        node, layer = group.node, plan.layer(group)
        weight, macs, weights = layer.out_format.element, 0, 0
        if isinstance(node, g.Conv):
            weight = weight_format(node, plan.context, "xnor" if node.bipolar else None)
            macs, weights = node.macs, node.weights.size
        stage = Stage(
            group.name,
            macs,
            layer.cycles,
            weight_bits=weights * weight.bits,
            input_bits=sum(fmt.frame_bits for fmt in layer.in_formats),
            output_bits=layer.out_format.frame_bits,
            sources=tuple(zip((names[s] for s in group.sources), layer.capacities, strict=False)),
            resources=cost,
            formats=(str(layer.in_formats[0].element), str(weight), str(layer.out_format.element)),
            slr=plan.slr(group),
            device=plan.device(group),
        )
        listed.append(stage)
    return listed


def _choices(plan: PipelinePlan, group: NodeGroup) -> dict[str, Any]:
    """A layer's row of the report. The keys from `inputs` to `buffer` are those of its pins."""
    folding, layer, buffer = plan.foldings[group], plan.layer(group), None
    if isinstance(layer, WindowLayer):
        cost = layer.buffer.cost()
        buffer = "uram" if cost.uram else "bram" if cost.bram36 else "lut"
    return {
        "name": group.name,
        "shape": str(group.output.shape),
        "format": str(layer.out_format.element),
        "cycles": layer.cycles,
        "inputs": folding.inputs,
        "outputs": folding.outputs if isinstance(group.node, g.Conv) else None,
        "taps": folding.taps if buffer else None,
        "arithmetic": folding.arithmetic,
        "weights": folding.weights,
        "buffer": buffer,
        "depths": [depth for depth in layer.capacities if depth],
    }


def describe(plan: PipelinePlan, clock: float) -> Report:
    layers = [_choices(plan, group) for group in plan.foldings]
    slowest = max(layers[::-1], key=lambda layer: layer["cycles"])["name"]
    slowest = slowest if plan.interval == plan.layers_interval else "a link"
    fps = clock * 1e6 / plan.interval
    lines = [
        f"A frame every {plan.interval:,} cycles, set by {slowest}: {cell_text(fps)} "
        f"frames/s at {clock:g} MHz. Latency: {plan.latency:,} cycles.",
    ]
    rows = [
        [
            ", ".join(map(str, value)) if isinstance(value, list) else value or ""
            for value in layer.values()
        ]
        for layer in layers
    ]
    header = ["Layer", *(key.capitalize() for key in list(layers[0])[1:])]
    cycles = {"interval": plan.interval, "latency": plan.latency}
    for layer, group in zip(layers, plan.foldings, strict=True):
        layer["numbered_name"] = group.numbered_name
    facts = {"cycles": cycles, "fps": fps, "layers": layers}
    section = Section("Layers", lines, header, rows, is_detail=True, headline=lines[0])
    return Report(facts, [section])


def shortfall(plan: PipelinePlan, best: PipelinePlan | None, part: Part, clock: float) -> Section:
    """Why `plan` does not fit, and what does. `best` is the fastest that fits, if any."""
    cost = plan.pipeline.cost()
    _, kind = part.pressure(cost)
    group = max(plan.costs, key=lambda group: plan.costs[group][kind])
    cause = (
        f"A frame every {plan.interval:,} cycles takes {cost.as_dict()[kind]:,} {kind.upper()} "
        f"of the {part.available.as_dict()[kind]:,} on the {part.id}; {group.name} takes the most, "
        f"{plan.costs[group].as_dict()[kind]:,}."
    )
    if part.fits(cost):
        among = "devices" if isinstance(part, PartChain) else "SLRs"
        cause += f" No partition of the layers among the {among} fits."
    way_out = "No rate fits. Choose a larger part, or a smaller model."
    if best:
        fps = clock * 1e6 / best.interval
        way_out = f"The fastest that fits is --cycles {best.interval} ({cell_text(fps)} frames/s)."
    elif part.fabric.ultra_ram and not plan.context.reloadable and kind != "dsp":
        way_out += " With --reloadable, weights can go in URAM."
    return Section("This rate does not fit", [cause, way_out])


def port_formats(plan: PipelinePlan, graph: g.Graph) -> dict[g.Node, StreamFormat]:
    """The format on the port of each input and output."""
    formats = plan.pipeline.in_formats | plan.pipeline.out_formats
    return {node: formats[port] for side in port_names(graph) for node, port in side.items()}


def manual(plan: PipelinePlan, graph: g.Graph, load_words: int) -> list[Section]:
    pipeline, (inputs, outputs) = plan.pipeline, port_names(graph)
    sides = "x and zero in y" if has_one_of_each(graph) else "an input and zero in an output"
    layout = (
        "A frame goes row by row, then pixel by pixel, with a pixel's channels in order. Channel 0 "
        "of a beat is in the lowest bits of tdata, and the others follow without gaps. Every pixel "
        f"starts a new beat; lanes after its last channel are ignored in {sides}. Frames "
        "may follow back to back, and the last comes out with no further input."
    )
    firsts = {group.node: group.output for group in plan.foldings}
    ports = [(f"s_axis_{x}", firsts[node], pipeline.in_formats[x]) for node, x in inputs.items()]
    ports += [(f"m_axis_{y}", node, pipeline.out_formats[y]) for node, y in outputs.items()]
    rows: list[list[str | float]]
    rows = [[port, str(n.shape), str(f.element), f.lanes, f.beats] for port, n, f in ports]
    header = ["Port", "Rows x columns x channels", "Format", "Channels a beat", "Beats a frame"]
    sections = [Section("Beats", [layout], header, rows)]
    if not has_one_of_each(graph):
        names = [*(port.name for port in graph.inputs), *graph.hardware_outputs]
        rows = [[*row, repr(name)] for row, name in zip(rows, names, strict=True)]
        sections = [Section("Beats", [layout, _SEVERAL_PORTS], [*header, "Carries"], rows)]
    if graph.is_stateful:
        stream = (
            "Each frame goes on from the state that the one before it left. To start a stream, "
            "reset the design: one cycle of aresetn restores the initial state."
        )
        sections.append(Section("State", [stream]))
    if load_words:
        steps = (
            "No frame is accepted until the weights are loaded. While the pipeline is empty, write "
            f"1 to control.restart, then the {load_words:,} little-endian words of weights.bin, in "
            "order, anywhere in the window `weights`. They survive a reset."
        )
        sections += [Section("Loading weights", [steps]), REGISTERS.section()]
    return sections


def floorplan(instances: Sequence[LayerInstance], top: str, parent: str = CORE) -> Floorplan:
    """Streams cross between SLRs through registers on both sides."""
    # This filter matches the design's cells wherever `top` is instantiated, and no others.
    ours = f"(REF_NAME =~ {top}_* || ORIG_REF_NAME =~ {top}_*)"
    return [
        (slr, f"{ours} && NAME =~ *{parent}/{each.layer.name}")
        for slr in sorted({each.slr for each in instances if each.slr is not None})
        for each in instances
        if each.slr == slr
    ]
