"""The Python driver of an NPU. This is copied into bundles: see `host/linker.py`."""

import zlib
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hwgen.host.driver import Driver, named
from hwgen.host.models import Model
from hwgen.host.records import ALIGNMENT
from hwgen.npu.program import Encoding


@dataclass(frozen=True)
class Planes:
    """Where `count` integers of an input or output lie in its region."""

    start: int
    count: int
    encoding: Encoding


@dataclass(frozen=True)
class Code:
    """A program's offset and bytes in the image, and its inputs."""

    span: tuple[int, int]
    inputs: dict[str, Planes]
    #: In a language model, it takes `rows` tokens below position `length`, if `fewest` are left.
    rows: int = 1
    length: int = 0
    fewest: int = 1


class _Region:
    """A buffer of the device, from its first aligned address on."""

    def __init__(self, device: Any, size: int) -> None:
        self._buffer, self._size = device.allocate(size + -size % ALIGNMENT + ALIGNMENT), size
        self._start = -self._buffer.address % ALIGNMENT
        self.address = self._buffer.address + self._start

    def write(self, offset: int, octets: np.ndarray) -> None:
        self._buffer.write(self._start + offset, octets)

    def read(self) -> np.ndarray:
        return self._buffer.read(self._start, self._size)


class NpuDriver(Driver):
    """Takes frames in the model's own layout and scale."""

    model: ClassVar[Model]
    image_file: ClassVar[str]
    image_crc32: ClassVar[int]
    signature: ClassVar[int]
    #: Offsets and bytes in the image. The work region starts as `state`.
    constants: ClassVar[tuple[int, int]]
    state: ClassVar[tuple[int, int]]
    programs: ClassVar[tuple[Code, ...]]
    heads: ClassVar[dict[str, Planes]]
    #: The bytes of the input, work and output regions.
    sizes: ClassVar[dict[str, int]]
    #: The address of each register, the mask of each field, and the meaning of each cause.
    registers: ClassVar[dict[str, int]]
    fields: ClassVar[dict[str, int]]
    causes: ClassVar[dict[int, str]]

    def _setup(self) -> None:
        image = np.fromfile(path := self.folder / self.image_file, np.uint8)
        if zlib.crc32(image.data) != self.image_crc32:
            raise ValueError(f"{path} is not of this file's model. Copy both from one bundle.")
        if self.device.read(self.registers["signature"]) != self.signature:
            raise ValueError(f"{path} was made for other hardware. Load this bundle's bitstream.")
        # A platform may flush whole buffers, so the image shares none with a frame's data.
        sizes = {"image": len(image), **self.sizes}
        self._regions = {name: _Region(self.device, size) for name, size in sizes.items()}
        self._first_state = image[self.state[0] : sum(self.state)].copy()
        self.reset()
        self._regions["image"].write(0, image)

    def reset(self) -> None:
        """Stop any run. The next frame is the first of a stream, and the next token of a text."""
        self._write(self.registers["control"], self.fields["reset"])
        self._poll(self.registers["control"], self.fields["idle"])
        self._write(self.registers["status"], self.fields["ended"])
        if len(self._first_state):
            self._regions["work"].write(0, self._first_state)
        for name, size in self.sizes.items():
            self._set_region(name, self._regions[name].address, size)
        self._set_in_image("constants", *self.constants)
        self.position = 0

    def _set_in_image(self, name: str, offset: int, size: int) -> None:
        self._set_region(name, self._regions["image"].address + offset, size)

    def _set_region(self, name: str, address: int, size: int) -> None:
        for part, word in ("low", address), ("high", address >> 32), ("size", size):
            self._write(self.registers[f"{name}_{part}"], word)

    def _run(self, program: Code, inputs: dict[str, np.ndarray]) -> None:
        if not self.device.read(self.registers["control"]) & self.fields["idle"]:
            raise RuntimeError("the NPU is still at an earlier run. Reset it.")
        for name, port in program.inputs.items():
            planes = port.encoding.encode(inputs[name]).view(np.uint8).ravel()
            self._regions["input"].write(port.start, planes)
        self._set_in_image("program", *program.span)
        self._write(self.registers["status"], self.fields["ended"])
        self._write(self.registers["control"], self.fields["start"])
        status = self._poll(self.registers["status"], self.fields["ended"])
        self._write(self.registers["status"], self.fields["ended"])
        if cause := status & self.fields["cause"]:
            raise RuntimeError(f"the NPU stopped: {self.causes[cause]}.")

    def _results(self) -> dict[str, np.ndarray]:
        region = self._regions["output"].read()
        return {
            name: port.encoding.decode(
                region[port.start :][: port.encoding.planes * port.count].reshape(-1, port.count)
            )
            for name, port in self.heads.items()
        }

    def infer(self, x: Any = None, /, **arrays: Any) -> Any:
        """The model's outputs, as `hwgen run` saves them."""
        codes, results = self.model.prepare(x, arrays), []
        for frame in zip(*codes.values(), strict=True):
            self._run(self.programs[-1], dict(zip(codes, frame, strict=True)))
            results.append(self._results())
        return self.model.finish(
            {name: np.stack([y[name] for y in results]) for name in self.heads}
        )

    def example(self, count: int = 1) -> dict[str, np.ndarray]:
        """Valid inputs of so many frames."""
        return self.model.example(count)


class LanguageDriver(NpuDriver):
    """Takes token ids. `reset` starts a new text."""

    def append(self, tokens: Any) -> np.ndarray:
        """Adds tokens to the text, and gives the logits of the token that follows."""
        ids, most, context = (
            np.ravel(tokens),
            self.model.inputs["tokens"].high,
            self.programs[-1].length,
        )
        if not (ids.size and ids.dtype.kind in "iu" and ids.min() >= 0 and ids.max() <= most):
            raise ValueError(f"give at least one token, as integers from 0 to {most}.")
        if self.position + len(ids) > context:
            raise ValueError(f"the text would have more tokens than the context of {context}.")
        while len(ids):
            for program in self.programs:
                taken = max(min(program.rows, len(ids) - 1), 1)
                if len(ids) >= program.fewest and self.position + taken <= program.length:
                    break
            # The last token fills any rows that are left, which store the same values again.
            places = np.minimum(np.arange(program.rows), taken - 1)
            self._run(program, {"tokens": ids[places], "positions": self.position + places})
            self.position, ids = self.position + taken, ids[taken:]
        return self.model.finish(self._results()).ravel()

    def infer(self, x: Any = None, /, **arrays: Any) -> np.ndarray:
        """For ids of sequences x tokens, the logits after each."""
        ids, logits = named(x, arrays, ["x"])["x"], []
        if ids.ndim != 2 or not ids.size:
            raise ValueError(f"x has shape {ids.shape}. Give ids as sequences x tokens.")
        for sequence in ids:
            self.reset()
            logits.append([self.append(token) for token in sequence])
        return np.array(logits)

    def example(self, count: int = 1) -> dict[str, np.ndarray]:
        """So many texts of one token."""
        return {"x": np.zeros((count, 1), np.int64)}
