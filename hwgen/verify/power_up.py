"""Verilog that fills registers and RAMs with random bits, as on a chip at power-up.

Random bits, unlike X, neither hide a fault behind an `if` nor invent one in a gate. They are drawn
again whenever the bench changes the seed.
"""

import re
from collections.abc import Iterable

from hwgen.verify.instruments import HOOKS

_STATE = re.compile(
    r"^\s*(?:\(\*(?P<attributes>[^*]*)\*\)\s+)?(?:output\s+)?reg\s+(?:\[(?P<high>\d+):0\]\s+)?"
    r"(?P<name>\w+)(?:\s+\[0:(?P<last>\d+)\])?",
    re.MULTILINE,
)
#: What follows the name of a register that hwgen declared. An edit may call other things `reg`.
_INITIAL_VALUE = re.compile(r" = \d+'[bdh]\w+\s*([,;)]|//)")
_BLOCK_RESET = re.compile(r"^  input  wire (rst|\w+_aresetn)\b", re.MULTILINE)


def _drawn(state: re.Match[str]) -> str:
    draws = ["$random(hwgen_seed)"] * (int(state["high"] or 0) // 32 + 1)
    # The top bits of `$random` are its best.
    value = "{" + ",\n      ".join(draws) + "}" if state["high"] else f"{draws[0]} < 0"
    if state["last"] is None:
        return f"{state['name']} <= {value};"
    loop = f"for (hwgen_word = 0; hwgen_word <= {state['last']}; hwgen_word = hwgen_word + 1)"
    return f"{loop} {state['name']}[hwgen_word] <= {value};"


def _draws(states: Iterable[re.Match[str]]) -> list[str]:
    if not (draws := list(map(_drawn, states))):
        return []
    # Without an argument, `$random` differs from instance to instance.
    body = (f"  {line}" for line in (f"hwgen_seed = $random ^ {HOOKS}.seed;", *draws))
    # A simulator may also take the seed's initial value for a change.
    start = f"always @({HOOKS}.seed) if ({HOOKS}.seed != 0) begin"
    return ["integer hwgen_seed, hwgen_word;", start, *body, "end"]


def random_state(name: str, text: str) -> list[str]:
    """An instrument for all registers and RAMs."""
    return _draws(x for x in _STATE.finditer(text) if "rom_style" not in (x["attributes"] or ""))


def random_control(top: str, name: str, text: str) -> list[str]:
    """An instrument for the registers of blocks with a reset, which must work from any state.

    The top module is left alone, since a user's logic there may rely on an FPGA's power-up values.
    """
    if name == top or not _BLOCK_RESET.search(text):
        return []
    return _draws(x for x in _STATE.finditer(text) if _INITIAL_VALUE.match(text, x.end()))
