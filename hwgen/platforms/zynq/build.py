"""Writes the folder for a Zynq board, and builds it if Vivado is there."""

from hwgen.platforms.flow import write_and_build
from hwgen.platforms.request import BoardResult, Request
from hwgen.platforms.zynq.boards import ZynqBoard
from hwgen.platforms.zynq.system import System, fastest_clock
from hwgen.platforms.zynq.top import ZynqTop


def _port_remarks(system: System) -> list[str]:
    """Where the processor's port, and not the design, may set the speed."""
    memory, bits = system.interface.memory, system.board.port_bits
    if memory and memory.data_bits > bits:
        return [
            f"The memory port has {memory.data_bits} bits and the processor's {bits}, so transfers "
            f"take longer than estimated. Generate the design with --bus-width {bits}."
        ]
    if any(dma.bits > 8 * dma.stream.bytes for dma in system.dmas):
        return [f"The driver pads each beat to the DMA's width. --stream-width {bits} saves that."]
    return []


def for_zynq(request: Request, board: ZynqBoard, clock: float | None, build: bool) -> BoardResult:
    design = request.bundle.design
    interface, remarks = design.interface(), []
    mhz = min(design.clock, fastest_clock(interface, board)) if clock is None else clock
    if clock is None and mhz < design.clock:
        remarks.append(f"The design's {design.clock:g} MHz is past the limit of the {board.name}.")
    bus_mhz = next((round(d.ratio * design.clock, 3) for d in interface.domains if d.reset), None)
    system = System(interface, board, mhz, bus_mhz)
    remarks += request.check_fit(system.allowance()) + _port_remarks(system)
    amounts = {"design, estimated": request.cost, "AMD's cores, roughly": system.allowance()}
    # A lower clock would not mend a path on the buses' own clock.
    may_slow = clock is None and not bus_mhz
    top, request = ZynqTop(request.bundle, system), request.with_host_files()
    return write_and_build(request, top, amounts, remarks, may_slow=may_slow, build=build)
