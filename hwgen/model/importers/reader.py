"""Reads a model file. Its format is recognised by its content, not by its name."""

import io
import struct
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from hwgen.model.graph import Graph
from hwgen.model.limits import check_bytes
from hwgen.util.errors import FloatModelError, InputError

#: Whether the host runs what hardware cannot. A graph means yes, and to cut where it was cut.
HostFallback = bool | Graph

_EXPORT = "Export the model as ONNX or int8 TFLite."
#: The first bytes of files that people mistake for models, and what each file is.
_FOREIGN = {
    b"\x89HDF": f"an HDF5 file, such as Keras saves. {_EXPORT}",
    b"\x80": f"a Python pickle, such as PyTorch saves. {_EXPORT}",
    b"\x93NUMPY": "a NumPy array, not a model. Give an ONNX or TFLite file.",
    b"\x1f\x8b": "compressed with gzip. Unpack it first.",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the model with git lfs pull.",
    b"<": "a web page or XML, not an ONNX or TFLite model. Download the raw file.",
}


def import_model(
    path: Path,
    content: bytes,
    *,
    input_format: str | None = None,
    host_fallback: HostFallback = False,
    stateful: bool = False,
    splits_heads: bool = False,
) -> Graph:
    """The graph of an ONNX or TFLite file with this content. It assumes no back end."""
    from hwgen.model.importers.refusals import FloatModel

    try:
        read = _read_tflite if is_tflite(content) else _read_onnx
        return read(content, path, input_format, host_fallback, stateful, splits_heads)
    except FloatModel as error:
        way_out = f"Quantize it first: hwgen quantize {path} --calibration X.npy -o OUT.onnx"
        raise FloatModelError(f"{path} is a float model. {way_out}\n{error}".strip()) from None


def is_tflite(content: bytes) -> bool:
    return content[4:8] == b"TFL3"


def _read_tflite(
    content: bytes,
    path: Path,
    input_format: str | None,
    host_fallback: HostFallback,
    stateful: bool,
    splits_heads: bool,
) -> Graph:
    from hwgen.model.importers.lowering import lower
    from hwgen.model.importers.refusals import Unsupported
    from hwgen.model.importers.states import carrying
    from hwgen.model.importers.tflite.network import network_of

    with whole_file(path, "TFLite"):
        network = replace(network_of(content), splits_heads=splits_heads)
    if network.variables and not stateful:
        names = ", ".join(f"{network.makers[x].name!r:.80}" for x in network.variables)
        raise InputError(
            "the model is stateful: it keeps values from one frame to the next in the variables "
            f"{names}. Add --stateful, which makes the frames one stream."
        )
    try:
        return lower(carrying(network) if stateful else network, input_format)
    except Unsupported as error:
        if host_fallback:
            raise error.advising(f"{error.way_out} --host-fallback takes only ONNX.") from None
        raise


def _read_onnx(
    content: bytes,
    path: Path,
    input_format: str | None,
    host_fallback: HostFallback,
    stateful: bool,
    splits_heads: bool,
) -> Graph:
    from hwgen.model.importers.lowering import lower
    from hwgen.model.importers.onnx import fallback, files
    from hwgen.model.importers.onnx.network import network_of
    from hwgen.model.importers.states import carrying

    with whole_file(path, "ONNX"):
        model = files.parse(content, path)
        network = replace(network_of(model), splits_heads=splits_heads)
    if stateful and host_fallback:
        raise InputError("the host keeps no state. Leave out --host-fallback, or --stateful.")
    if stateful:
        return lower(carrying(network), input_format)
    if isinstance(host_fallback, Graph):
        return fallback.split_like(host_fallback, model, network, input_format)
    if host_fallback:
        return fallback.split(model, network, input_format)
    return fallback.in_hardware(model, network, input_format)


def read_bytes(path: Path, check_size: Callable[[Path, int], None] = check_bytes) -> bytes:
    """The content of a model file. Files that are plainly something else are refused."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a file. Give an ONNX or TFLite file.")
        check_size(path, path.stat().st_size)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    if not content:
        raise InputError(f"{path} is empty. Copy or export the model again.")
    for start, what in _FOREIGN.items():
        if content[:1024].lstrip().startswith(start) and not is_tflite(content):
            raise InputError(f"{path} is {what}")
    if content.startswith(b"PK") and _is_checkpoint(content):
        raise InputError(f"{path} is an archive, such as PyTorch and Keras save. {_EXPORT}")
    return content


def _is_checkpoint(content: bytes) -> bool:
    try:
        return not all(
            name.endswith(".npy") for name in zipfile.ZipFile(io.BytesIO(content)).namelist()
        )
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return False


@contextmanager
def whole_file(path: Path, format: str) -> Iterator[None]:
    """Turns the exceptions that parsers raise on a damaged file into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, struct.error):
        raise InputError(
            f"{path} is a truncated or damaged {format} file. Copy or export it again."
        ) from None
