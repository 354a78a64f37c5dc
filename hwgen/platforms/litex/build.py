"""`hwgen board --soc litex`: writes and builds the SoC."""

from hwgen.platforms.flow import write_and_build
from hwgen.platforms.litex.boards import SOC_BOARDS, with_soc
from hwgen.platforms.litex.top import SocTop
from hwgen.platforms.request import BoardResult, Request
from hwgen.util.errors import InputError, unknown

SOCS = ("litex",)


def for_soc(
    request: Request, kind: str, clock: float | None, baud: int, build: bool
) -> BoardResult:
    if kind.lower() not in SOCS:
        raise unknown("SoC", kind, SOCS)
    board = with_soc(request.board)
    soc = SOC_BOARDS[board.name]
    choices = f"On the {board.name} the SoC runs at {', '.join(map(str, soc.clocks_mhz))} MHz."
    if clock is not None and clock not in soc.clocks_mhz:
        raise InputError(f"clock is {clock:g} MHz. {choices} Choose one of those.")
    wanted = request.bundle.design.clock if clock is None else clock
    mhz = soc.first_clock(wanted) if clock is None else round(clock)
    top = SocTop(request.bundle, board, mhz, baud)
    remarks = [f"{choices} Choose another with --clock."] * (mhz != wanted)
    if (excess := (request.cost + top.cost() - board.part.available).bram36) > 0:
        raise InputError(
            f"beside the CPU, {request.bundle.top} needs {excess:g} BRAM36 more than the "
            f"{board.name} has. Generate it with a smaller --scratchpad, or choose a larger board."
        )
    remarks += request.check_fit(top.cost())
    amounts = {"design, estimated": request.cost, "CPU and DRAM, estimated": top.cost()}
    return write_and_build(request, top, amounts, remarks, may_slow=clock is None, build=build)
