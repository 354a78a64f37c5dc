"""The kernels that Vitis links for a design: its own, a mover for each stream, and the monitor."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from hwgen.bundle.bundle import Bundle
from hwgen.design import Floorplan, floorplan_of, stages_of
from hwgen.hdl.block import Block
from hwgen.hdl.module import Style
from hwgen.hdl.verilog import verilog_files
from hwgen.interface import StreamBus
from hwgen.parts import Resources
from hwgen.platforms.clocks import SLOWEST_MHZ
from hwgen.platforms.link.protocol import hardware_files
from hwgen.platforms.render import render
from hwgen.platforms.vitis import control
from hwgen.platforms.vitis.cards import Card
from hwgen.platforms.vitis.crossing import INNER, PortCrossing, mmcm_factor
from hwgen.platforms.vitis.monitor import KernelMonitor
from hwgen.platforms.vitis.movers import ReadMover, WriteMover
from hwgen.platforms.vitis.wrapper import Wrapper, beat_bytes
from hwgen.util.errors import InputError

#: The widest stream that Vitis connects.
MAX_STREAM_BITS = 4096
FASTEST_MHZ = 500
#: The most characters of `kernel:instance` that an xclbin holds.
_MAX_NAME = 63


@lru_cache(maxsize=16)
def _printed(block: Block, name: str) -> dict[str, str]:
    return verilog_files(block, name, Style("ap_clk", "ap_rst_n", reset_active_low=True))


@dataclass(frozen=True)
class Argument:
    name: str
    offset: int
    #: A pointer names its memory port, and gives that port's width.
    port: str = ""
    port_bits: int = 0


@dataclass(frozen=True)
class Kernel:
    """What `package.tcl` needs to know. `name` is also the top module's."""

    name: str
    protocol: str
    buses: list[str]
    sources: list[str]
    arguments: list[Argument]


@dataclass(frozen=True)
class Mover:
    stream: StreamBus
    index: int
    block: ReadMover | WriteMover
    bank: str
    slr: int | None

    @property
    def name(self) -> str:
        return f"{'read' if self.stream.is_input else 'write'}_{self.stream.member}"

    @property
    def instance(self) -> str:
        return f"{self.name}_1" if len(self.name) * 2 + 3 <= _MAX_NAME else f"m{self.index}"

    @property
    def arguments(self) -> list[Argument]:
        at, counts = control.REGISTERS.address, ["beats", *["packets"] * (not self.stream.is_input)]
        pointers = [
            Argument(name, at(f"{name}_low"), f"m_axi_{name}", 8 * elements.word_bytes)
            for name, elements in self.block.arrays.items()
        ]
        return pointers + [Argument(name, at(name)) for name in counts]


class System:
    """A bundle on a card. Refuses what Vitis cannot link."""

    def __init__(self, bundle: Bundle, card: Card, mhz: float) -> None:
        self.bundle, self.card, self.mhz = bundle, card, mhz
        self.interface = bundle.design.interface()
        self.name = f"{bundle.top[:40]}_kernel"
        self.wrapper = Wrapper(self.interface)
        self.monitor = f"{self.name}_monitor" if self.wrapper.has_monitor else None
        self._check()
        self.mmcm_factor = mmcm_factor(self.interface, card, mhz)

    def _check(self) -> None:
        card = self.card
        if not SLOWEST_MHZ <= self.mhz <= FASTEST_MHZ:
            raise InputError(
                f"the clock is {self.mhz:g} MHz, but the {card.name} supports {SLOWEST_MHZ} to "
                f"{FASTEST_MHZ}. Choose another with --clock."
            )
        for stream in self.interface.streams:
            if stream.bits > MAX_STREAM_BITS:
                raise InputError(
                    f"{stream.name} has {stream.bits} bits, and Vitis's limit is "
                    f"{MAX_STREAM_BITS}. Generate it with --stream-width, or a narrower design."
                )

    def bank(self, index: int | str) -> str:
        return f"{self.card.memory}[{index}]" if self.card.banks else self.card.memory

    @property
    def all_banks(self) -> str:
        return self.bank(f"0:{self.card.banks - 1}" if self.card.banks > 1 else 0)

    @cached_property
    def floorplan(self) -> Floorplan:
        """The bundle's own, if that is for this card."""
        design = self.bundle.design
        return floorplan_of(design) if design.target.id == self.card.part.id else []

    def _slr(self, is_input: bool) -> int | None:
        """The SLR of the pipeline's first layers or of its last, if they share one."""
        stages = stages_of(self.bundle.design) if self.floorplan else []
        read = {source for stage in stages for source, _ in stage.sources}
        slrs = {s.slr for s in stages if (not s.sources if is_input else s.name not in read)}
        return slrs.pop() if len(slrs) == 1 else None

    @cached_property
    def movers(self) -> list[Mover]:
        def mover(index: int, stream: StreamBus) -> Mover:
            kind = ReadMover if stream.is_input else WriteMover
            block = kind(beat_bytes(stream), stream.has_keep, self.card.part.fabric)
            bank = self.bank(index % max(self.card.banks, 1))
            return Mover(stream, index, block, bank, self._slr(stream.is_input))

        return [mover(index, stream) for index, stream in enumerate(self.interface.streams)]

    @cached_property
    def _blocks(self) -> dict[str, Block]:
        """What is printed beside the design, by module name."""
        blocks: dict[str, Block] = {mover.name: mover.block for mover in self.movers}
        if self.monitor:
            blocks[self.monitor] = KernelMonitor()
        if self.mmcm_factor:
            blocks[f"{self.name}_crossing"] = PortCrossing(self.interface, self.card.part.fabric)
        return blocks

    def cost(self) -> Resources:
        return sum((block.cost() for block in self._blocks.values()), Resources())

    @cached_property
    def _verilog(self) -> dict[str, dict[str, str]]:
        """The files of each module that is written here."""
        modules = {name: _printed(x, name) for name, x in self._blocks.items()}
        templates = {self.name: "kernel"}
        if self.mmcm_factor:
            templates[f"{self.name}_clocked"] = "clocked"
        for name, template in templates.items():
            modules[name] = {f"{name}.v": render(f"vitis/{template}.v", system=self, inner=INNER)}
        return modules

    def verilog(self) -> dict[str, str]:
        """By file name, without the bundle's own."""
        pairs = [pair for files in self._verilog.values() for pair in files.items()]
        taken = set(self.bundle.sources)
        for name, _ in pairs:
            if name in taken:
                raise InputError(
                    f"two of the kernels' files would be called {name}. Generate the design with "
                    "another --name, or rename the model's input or output."
                )
            taken.add(name)
        return dict(pairs)

    def kernels(self) -> Iterator[Kernel]:
        """The design's comes last, so that `make` can take its file for all."""
        sources = {name: list(files) for name, files in self._verilog.items()}
        for mover in self.movers:
            buses = ["s_axi_control", "m_axi_data", "m_axi_last", "axis"]
            yield Kernel(mover.name, "ap_ctrl_hs", buses, sources.pop(mover.name), mover.arguments)
        if name := self.monitor:
            buses = ["s_axi_control", "s_axis_status", "m_axis_command"]
            yield Kernel(name, "user_managed", buses, sources.pop(name), [])
        own = [name for files in sources.values() for name in files]
        own += [path.name for path in hardware_files(self.bundle)]
        memory, base = self.interface.memory, self.wrapper.base_register
        pointer = (
            [Argument("memory", base, memory.name, memory.data_bits)] if memory and base else []
        )
        protocol = "user_managed" if self.interface.registers else "ap_ctrl_none"
        yield Kernel(self.name, protocol, self.wrapper.buses, own, pointer)
