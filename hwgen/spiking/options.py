"""The options of the `snn` family, and the plan that they lead to."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from hwgen.numerics import IntFormat, ceil_div, ceil_pow2
from hwgen.numerics.options import IntFormatOption
from hwgen.spiking import choices, loihi, resets
from hwgen.spiking.archive import read_archive
from hwgen.spiking.importer import Imported, read_nir
from hwgen.spiking.layout import Layout
from hwgen.spiking.network import MAX_NEURONS, Network, Population
from hwgen.spiking.plan import MAX_CORE_BITS, MAX_CORE_NEURONS, ChipPlan
from hwgen.spiking.programmable import ProgrammablePlan
from hwgen.spiking.real_input import InputQuantizer, InputRangeOption
from hwgen.spiking.scaling import Scaled, scaled
from hwgen.streams.design import StreamDesign
from hwgen.util.errors import InputError
from hwgen.util.options import Repeatable

#: By default a core has this many lanes, or fewer if its rows would be mostly empty.
_MOST_LANES, _FEWEST_ROWS = 32, 8
#: By default it has enough units to update all its neurons in `_UPDATE_BUDGET / lanes` cycles.
_UPDATE_BUDGET = 16384

#: The widths of a spike count, and of a real-valued input.
_COUNT_BITS, _VALUE_BITS = range(1, 9), range(2, 17)


class SnnOptions(StreamDesign):
    """A network from a file or from Python, or else the size of a programmable core."""

    family: ClassVar[str] = "snn"
    file_option: ClassVar[str | None] = "network"

    network: Path | Network | None = Field(None, description="A NIR file.")
    dt: float | None = Field(None, gt=0, description="The network's time step, in seconds.")
    reset: resets.ResetOption | None = Field(
        None, description=f"What a spike does to the voltage. {resets.ADVICE}"
    )
    input_range: InputRangeOption | None = Field(
        None, description="LOW:HIGH, such as -1:1, if the input is real values and not spikes."
    )
    observe: Repeatable = Field(
        (), description="A population to output instead of the network's outputs. Repeatable."
    )
    neurons: int | None = Field(
        None, ge=1, le=MAX_NEURONS, description="Neurons of a programmable core."
    )
    axons: int | None = Field(None, ge=1, le=1 << 16, description="Inputs of a programmable core.")
    dynamics: Literal["lif", "cuba", "loihi"] | None = Field(
        None, description="Programmable neuron model; cuba has a synaptic current.  [default: lif]"
    )
    stdp: bool = Field(False, description="Add on-chip STDP learning to a programmable core.")
    weight: IntFormatOption = Field(IntFormat(8), description="Format of the weights.")
    state: IntFormatOption = Field(IntFormat(24), description="Format of voltages and currents.")
    activation: IntFormatOption = Field(
        IntFormat(8, signed=False),
        description="Format of an input's spike count in one step. With --input-range, of its "
        "value: then by default as wide as a weight, from 8 to 16 bits, and signed if LOW is.",
    )
    lanes: int | None = Field(
        None, ge=1, le=256, description="Synapses per cycle in each core.  [default: up to 32]"
    )
    units: int | None = Field(
        None, ge=1, le=64, description="Neuron updates per cycle in each core.  [default: by size]"
    )
    cores: int = Field(1, ge=1, le=64, description="Cores to split the neurons over.")

    @field_validator("network", mode="plain")
    @classmethod
    def _file_or_network(cls, value: Any) -> Path | Network | None:
        if not isinstance(value, str | Path | Network | None):
            raise InputError("network must be a NIR file's path, or a Network.")
        return Path(value) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._check_format("weight", range(2, 25))
        self._check_format("state", range(8, 33), "int")
        if self.network is None and not (self.neurons and self.axons):
            raise InputError("an snn needs a NIR file, or both --neurons and --axons.")
        if self.network is None:
            self._refuse(("dt", "observe", "input_range"), "is for a NIR file")
            self._refuse_oversize(self.neurons or 0, self.axons or 0)
        else:
            self._refuse(
                ("neurons", "axons", "dynamics", "stdp"),
                "is for a programmable core, which takes no network",
            )
            if not self.is_nir:
                self._refuse(("dt", "reset"), "is for a NIR file; this network has its own")
        self._settle_activation()
        if self.units and (self.units.bit_count() > 1 or (self.lanes or self.units) % self.units):
            raise InputError(
                f"units is {self.units}, but it must be a power of two that divides lanes."
            )
        _ = self.plan
        return self

    def _check_format(self, name: str, bits: range, sign: str = "", why: str = "") -> None:
        number = getattr(self, name)
        if number.bits not in bits or not str(number).startswith(sign):
            ends = " to ".join(f"{sign or 'int'}{end}" for end in (bits[0], bits[-1]))
            raise InputError(f"{name} is {number}, but it must be {ends}{why}.")

    def _settle_activation(self) -> None:
        """Checks the input's format or, for real-valued input without one, chooses it."""
        if not self.input_range:
            why = " for spike counts. For real or negative values, give --input-range"
            self._check_format("activation", _COUNT_BITS, "uint", why * bool(self.network))
            return
        if self.source.network.arithmetic != "float":
            self._refuse(("input_range",), "is for a float network")
        is_signed = self.input_range.low < 0
        if "activation" not in self.model_fields_set:
            # Set in this way it still counts as not given, so `replace` chooses anew.
            bits = min(max(self.weight.bits, self.activation.bits), _VALUE_BITS[-1])
            object.__setattr__(self, "activation", IntFormat(bits, is_signed))
        sign = "int" if is_signed or self.activation.signed else "uint"
        why = f" for --input-range {self.input_range}. Change --activation"
        self._check_format("activation", _VALUE_BITS, sign, why)

    def _refuse_oversize(self, neurons: int, axons: int) -> None:
        """Refuses a core that is too large, before the plan allocates arrays of its size."""
        share = neurons / self.cores
        if share > MAX_CORE_NEURONS or share * axons * self.weight.bits > MAX_CORE_BITS:
            raise InputError(
                f"the network is too large for {self.cores} core(s): a core holds "
                f"{MAX_CORE_NEURONS:,} neurons and {MAX_CORE_BITS >> 20} Mbit of synapses. "
                "Lower 'neurons' or 'axons', or raise --cores."
            )

    def _refuse(self, names: tuple[str, ...], cause: str) -> None:
        for name in names:
            if getattr(self, name):
                raise InputError(f"{name} {cause}. Leave out --{name.replace('_', '-')}.")

    @property
    def is_nir(self) -> bool:
        return isinstance(self.network, Path) and self.network.suffix.lower() != ".npz"

    @cached_property
    def source(self) -> Imported:
        """The network as it was given. A programmable core's has no connections."""
        if isinstance(self.network, Network):
            return Imported(self.network, [])
        if self.network is None:
            is_loihi = self.dynamics == "loihi"
            neurons = Population("neurons", self.neurons, threshold=0, shift=loihi.SHIFT * is_loihi)
            reset = resets.rule(self.reset, leaks=False)
            return Imported(
                Network(self.axons, [neurons], [], (), reset, "loihi" if is_loihi else "integer"),
                [],
            )
        if self.is_nir:
            return read_nir(self.network, self.dt, self.reset)
        network, arrays = read_archive(self.network)
        return Imported(network, [str(note) for note in np.ravel(arrays.get("notes", ()))])

    @cached_property
    def exact(self) -> Network:
        """The network before scaling, with the chosen outputs."""
        network = self.source.network
        return replace(network, outputs=self.observe) if self.observe else network

    def _request(self, lanes: int | None) -> list[Any]:
        """The options that a bundle's choices depend on. Part of the stored format."""
        real_input = [str(self.input_range), str(self.activation)] if self.input_range else []
        return [self.observe, str(self.weight), str(self.state), lanes, self.cores, *real_input]

    @property
    def _quantizer(self) -> InputQuantizer | None:
        return InputQuantizer(self.input_range, self.activation) if self.input_range else None

    @cached_property
    def _stored_choices(self) -> choices.Choices | None:
        """The choices of the bundle that this design was loaded from, if they still apply."""
        if not isinstance(self.network, Path):
            return None
        return choices.load(self.network, self._request(self.lanes))

    @cached_property
    def scaled(self) -> Scaled:
        if self._stored_choices:
            return self._stored_choices.scaled
        return scaled(self.exact, self.weight, self.state, self._quantizer)

    @cached_property
    def plan(self) -> ChipPlan:
        network = self.scaled.network
        largest = max(population.size for population in network.populations)
        enough = ceil_pow2(ceil_div(largest, self.cores * _FEWEST_ROWS))
        lanes = self.lanes or max(min(enough, _MOST_LANES), self.units or 1)
        cores = min(self.cores, ceil_div(largest, lanes))
        wanted = ceil_pow2(ceil_div(network.neurons * lanes, cores * _UPDATE_BUDGET))
        units = self.units or min(wanted, lanes & -lanes, 64)
        common = Layout(network, lanes, units, cores), self.weight, self.state, self.activation
        if self.network is not None:
            return ChipPlan(
                *common,
                storage_map=self._stored_choices.storage_map if self._stored_choices else {},
                quantizer=self._quantizer,
                real_targets=self.exact.input_targets if self.input_range else frozenset(),
            )
        return ProgrammablePlan(*common, self.dynamics in ("cuba", "loihi"), self.stdp)
