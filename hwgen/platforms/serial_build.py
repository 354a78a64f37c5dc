"""Writes and builds the top for a board that a host reaches through a UART."""

from math import isclose

from hwgen.platforms.flow import write_and_build
from hwgen.platforms.request import BoardResult, Request
from hwgen.platforms.serial_boards import SerialBoard
from hwgen.platforms.serial_top import SerialTop, board_clock
from hwgen.util.errors import InputError

#: A clock is refused if the nearest that the board can make is below this share of the request.
_NEAR = 0.75


def for_serial_board(
    request: Request, board: SerialBoard, clock: float | None, baud: int, build: bool
) -> BoardResult:
    bundle = request.bundle
    wanted = bundle.design.clock if clock is None else clock
    made = board_clock(bundle, board, wanted)
    top = SerialTop(bundle, board, made, baud)
    remarks = request.check_fit(top.link.cost())
    if not isclose(made.mhz, wanted):
        nearest = f"The nearest clock to {wanted:g} MHz, within the data sheet, is {made.mhz:g}"
        remarks.insert(0, f"{nearest}, from the board's {board.oscillator_mhz:g} MHz oscillator.")
        if clock is not None and made.mhz < _NEAR * wanted:
            raise InputError(f"{remarks[0]} Use --clock {made.mhz:g}.")
    amounts = {"design, estimated": request.cost, "link, estimated": top.link.cost()}
    return write_and_build(request, top, amounts, remarks, may_slow=clock is None, build=build)
