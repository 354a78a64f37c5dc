"""A bundle's scripts and constraints for other tools. Every name in them is a plain identifier."""

from collections.abc import Sequence
from itertools import groupby
from math import lcm
from operator import itemgetter

from hwgen.bundle.crossings import crossing_constraints, crossings_name
from hwgen.design import Design, floorplan_of
from hwgen.interface import CLOCK

#: The argument that stops the Vivado script before placement.
SYNTHESIS_ONLY = "synthesis"

LINT_WAIVERS = """\
`verilator_config
// One file holds all the inner modules.
lint_off -rule DECLFILENAME
// Every cell of a kind is one module, so the last in a chain passes on values that nothing reads.
// Padding in tdata and the dropped bits of a shift are unread as well.
lint_off -rule UNUSEDSIGNAL
// Registers state their power-up value, as FPGA synthesis expects.
lint_off -rule PROCASSINIT
"""


def file_list(sources: Sequence[str]) -> str:
    return "".join(f"{source}\n" for source in sources)


def order_code(design: Design) -> str:
    given = str(design.part)
    return design.target.order_code if given == design.target.id else given


def clock_constraint(design: Design) -> str:
    """Paths between unrelated clocks are left to `crossings.py`: clock groups would override it."""
    domains, period = design.interface().domains, 1000 / design.clock
    if in_phase := {domain.clock: domain.multiple for domain in domains if domain.in_phase}:
        # Periods are whole picoseconds. Rounded one by one, their edges would drift apart.
        step = lcm(*in_phase.values()) / 1000
        period = round(period / step) * step
    periods = {CLOCK: period} | {domain.clock: period / domain.ratio for domain in domains}
    lines = [
        f"create_clock -name {c} -period {ns:.3f} [get_ports {c}]" for c, ns in periods.items()
    ]
    return "\n".join([*lines, ""])


def floorplan_name(design: Design) -> str | None:
    return f"{design.top}_floorplan.xdc" if floorplan_of(design) else None


def _pblocks(design: Design) -> str:
    lines = []
    for slr, layers in groupby(floorplan_of(design), key=itemgetter(0)):
        pblock = f"{design.top}_pipeline_slr{slr}"
        block = f"[get_pblocks {pblock}]"
        lines += ["", f"create_pblock {pblock}", f"resize_pblock {block} -add SLR{slr}"]
        for _, cells in layers:
            found = f"[get_cells -hierarchical -filter {{{cells}}}]"
            lines.append(f"add_cells_to_pblock {block} {found}")
    return "".join(f"{line}\n" for line in lines)


def uses_vivado(design: Design) -> bool:
    return design.target.fabric.yosys_family != "ecp5"


def synthesis_files(
    design: Design, sources: Sequence[str], images: Sequence[str]
) -> dict[str, str]:
    """The script and constraints for the part's own tools, by name."""
    top = design.top
    if not uses_vivado(design):
        return {f"{top}.ys": _ecp5_script(top, sources, design.fabric.deep)}
    files = {
        f"{top}.xdc": "# For out-of-context runs only: your top level has its own clock.\n"
        + clock_constraint(design),
        f"{top}.tcl": vivado_script(design, sources, images),
    }
    if name := crossings_name(design):
        files[name] = crossing_constraints(design)
    # Vivado ignores an out-of-context file in a top-level design (UG905), so pblocks get a file
    # of their own.
    if name := floorplan_name(design):
        usage = f"# Keeps each layer in its SLR. In your own design: read_xdc -ref {top} {name}\n"
        files[name] = usage + _pblocks(design)
    return files


def _ecp5_script(top: str, sources: Sequence[str], is_deep: bool) -> str:
    packing = [
        "# For a faster clock, first move flip-flops into its multipliers and block RAMs:",
        f"#     python -m hwgen.tools.ecp5_registers {top}_netlist.json",
        "# nextpnr does not time those inside, so keep to the ceilings that `hwgen paths` gives.",
    ]
    lines = [
        f"# Synthesis for the ECP5. In this folder: yosys {top}.ys",
        "# It writes the netlist that nextpnr-ecp5 reads with --json.",
        *packing * is_deep,
        *(f"read_verilog {source}" for source in sources),
        f"synth_ecp5 -top {top} -json {top}_netlist.json",
    ]
    return "\n".join([*lines, ""])


def vivado_script(design: Design, sources: Sequence[str], images: Sequence[str]) -> str:
    top, floorplan = design.top, floorplan_name(design)
    lines = [
        f"# Out-of-context synthesis, placement and routing: vivado -mode batch -source {top}.tcl",
        f"# Add `-tclargs {SYNTHESIS_ONLY}` to stop after synthesis.",
        "# Reports and checkpoints go to the folder that Vivado starts in.",
        "set results [pwd]",
        "cd [file dirname [file normalize [info script]]]",
        *(f"read_verilog {source}" for source in sources),
        *(f"read_mem {image}" for image in images),
        f"read_xdc -mode out_of_context {top}.xdc",
        *(f"read_xdc {name}" for name in (crossings_name(design), floorplan) if name),
        f"synth_design -top {top} -part {order_code(design)} -mode out_of_context",
        "cd $results",
        f"report_utilization -file {top}_utilization.rpt",
        f"report_timing_summary -file {top}_timing.rpt",
        f"write_checkpoint -force {top}.dcp",
        f'if {{[info exists argv] && "{SYNTHESIS_ONLY}" in $argv}} {{return}}',
        "",
        "opt_design",
        "place_design",
        "phys_opt_design",
        "route_design",
        f"# To compare with the estimate: hwgen synth BUNDLE --report {top}_routed.rpt",
        f"report_utilization -file {top}_routed.rpt",
        f"report_timing_summary -file {top}_routed.rpt -append",
        f"write_checkpoint -force {top}_routed.dcp",
    ]
    return "\n".join([*lines, ""])
