"""Text as token ids, and back, by a model's own tokenizer.json."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hwgen.util.errors import InputError
from hwgen.util.files import read_text

TOKENIZER_FILE = "tokenizer.json"
_MAX_TOKENIZER_BYTES = 64 << 20


def read_tokenizer(folder: Path) -> str:
    """The text of the folder's tokenizer.json, once it is known to load. Empty without one."""
    if not (path := folder / TOKENIZER_FILE).exists():
        return ""
    source = read_text(path, _MAX_TOKENIZER_BYTES)
    Tokenizer(source, str(path))
    return source


def _unpadded(source: str) -> Any:
    """The library's tokenizer, without the padding and truncation that its file may ask for."""
    import tokenizers

    tokenizer: Any = tokenizers.Tokenizer.from_str(source)
    # Both interfaces are in use, since transformers cannot be installed beside tokenizers 1.0.
    if tokenizers.__version__.startswith("0."):
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer
    tokenizer.padding = tokenizer.truncation = None
    return tokenizer.compile()


class Tokenizer:
    """Before version 1.0, the library raises a plain `Exception` for any fault."""

    def __init__(self, source: str, name: str = "the stored tokenizer") -> None:
        try:
            self._library = _unpadded(source)
        except Exception as error:
            raise InputError(
                f"{name} does not load: {error!s:.200}. Download it again, or upgrade tokenizers."
            ) from None

    def encode(self, prompt: str) -> list[int]:
        """The ids, after any special token with which this tokenizer starts a text."""
        try:
            prompt.encode()
            ids = self._library.encode(prompt).ids
        except Exception as error:
            raise InputError(f"the tokenizer refuses the prompt: {error!s:.200}.") from None
        if not prompt:
            raise InputError("the prompt is empty. Give some text to continue.")
        if not ids:
            raise InputError("the tokenizer knows no part of the prompt. Give other text.")
        return ids

    def decode(self, tokens: Sequence[int]) -> str:
        return self._library.decode(list(tokens), skip_special_tokens=True)

    def continuation(self, prompt: Sequence[int], tokens: Sequence[int]) -> str:
        """The text that `tokens` add. Unlike `decode`, it keeps a space that follows the prompt."""
        start, whole = self.decode(prompt), self.decode([*prompt, *tokens])
        return whole[len(start) :] if whole.startswith(start) else self.decode(tokens)
