"""The tiny language models in tests/fixtures/decoders, and PyTorch's logits for them."""

import json
import shutil
import string
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).parents[1] / "tests" / "fixtures" / "decoders"
#: A saved model's name, and the settings that differ.
VARIANTS = json.loads((FIXTURES / "variants.json").read_text())


def saved(parent, variant, **changes):
    """A copy of a model's folder, with those settings in its config."""
    name, settings = VARIANTS[variant]
    folder = shutil.copytree(FIXTURES / name, parent / variant)
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings | changes))
    return folder


def recorded(variant):
    """Token ids of (sequences, tokens), and the logits after each."""
    with np.load(FIXTURES / "logits.npz") as arrays:
        return arrays["tokens"], arrays[variant]


def with_tokenizer(folder, **changes):
    """Gives a tiny model a tokenizer like GPT-2's: letters, a few words, and the bytes of é."""
    special = ["<pad>", "<s>", "</s>"]
    pieces = [*special, *string.ascii_letters, "Ġ", "Ċ", ".", "Ã", "©", "th", "the", "Ġthe"]
    vocabulary = {piece: n for n, piece in enumerate(pieces)}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    settings = {
        "version": "1.0",
        "added_tokens": [
            {"id": n, "content": text, "special": True, **flags} for n, text in enumerate(special)
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": ["t h", "th e", "Ġ the"]},
    }
    (folder / "tokenizer.json").write_text(json.dumps(settings | changes, indent=2))
    return folder
