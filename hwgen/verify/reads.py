"""The result of checking the memories' read ports, passed from the bench to `hwgen sim`."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

#: The `Block.kind` of the memories that are checked, and the ports that are sampled.
MEMORY, ADDRESS = "memory", "read_address"
READ_PORT = "read", ADDRESS, "read_data"
#: The further port of a memory with an output register.
ADVANCE = "advance"


@dataclass(frozen=True)
class Reads:
    #: How many words the design stores, and how many of them were read and checked.
    stored: int
    checked: int
    fault: str | None

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, path: Path) -> "Reads":
        return cls(**json.loads(path.read_text()))
