"""A model file as the graph that every back end starts from."""

import os
import zipfile
from contextlib import suppress
from functools import partial
from pathlib import Path

from hwgen.model import storage
from hwgen.model.graph import Graph
from hwgen.model.importers.reader import HostFallback, import_model, is_tflite, read_bytes
from hwgen.model.selection import select_nodes
from hwgen.util.errors import InputError


def is_transformer(content: bytes) -> bool:
    if is_tflite(content):
        return False
    # Importing onnx takes a while, and other formats do not need it.
    from hwgen.model.transformer import detection

    return detection.is_transformer(content)


def read_model(
    path: str | Path,
    *,
    input_format: str | None = None,
    host_fallback: HostFallback = False,
    reloadable: bool = False,
    stateful: bool = False,
) -> Graph:
    """The integer graph of an ONNX or TFLite file, or the one that a bundle stored.

    `input_format` says which integers a model takes, such as `uint8`, `uint8/255` or `bipolar`.
    With `host_fallback`, the nodes of an ONNX model that hardware lacks run in onnxruntime.
    With `reloadable`, a retrained model will get the same nodes, which are not the cheapest.
    With `stateful`, variables and recurrent layers carry their state from frame to frame.
    A stored graph has these choices made already. Only an NPU builds a transformer's nodes.
    """
    if os.path.isfile((path := Path(path)) / "config.json"):  # noqa: PTH113 (it must not raise)
        raise InputError(f"{path} is a language model's folder. Give it to an npu as it is.")
    if path.suffix == ".safetensors" or path.name == "config.json":
        raise InputError(f"{path} is a part of a language model. Give its folder to an npu.")
    # A stored language model may be larger than a model's file.
    if path.suffix == ".npz" and zipfile.is_zipfile(path):
        return storage.load(path)
    content = read_bytes(path)
    if content.startswith(b"PK"):
        return storage.load(path)
    if not host_fallback and is_transformer(content):
        from hwgen.model.transformer.reader import read_transformer

        if input_format:
            raise InputError(
                f"{path} is a transformer, which takes no --input-format. Leave it out."
            )
        return read_transformer(path, content)
    imported = partial(
        import_model,
        path,
        content,
        input_format=input_format,
        host_fallback=host_fallback,
        stateful=stateful,
    )
    graph = imported()
    with suppress(InputError):
        return select_nodes(graph, reloadable=reloadable)
    # Large flattened heads need a scale for each value, which the host can apply instead.
    return select_nodes(imported(splits_heads=True), reloadable=reloadable)
