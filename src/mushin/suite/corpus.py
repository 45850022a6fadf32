"""The tokens that a language task scores, and the windows that it draws from them."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mushin.core.errors import UsageError
from mushin.metrics.base import Array, as_array
from mushin.suite.config import BenchmarkConfig

_ONE_SOURCE = (
    "Give the task one source of held-out data: tokens=, or text= or a file's path with "
    "tokenizer=. For a smoke test that measures nothing, pass random_tokens=True."
)


@dataclass(frozen=True, eq=False)
class Corpus:
    """Token ids as (documents, length). Without any, `random` ones are drawn if that is set."""

    tokens: Array | None
    random: bool = False

    def __deepcopy__(self, memo: dict[int, Any]) -> "Corpus":
        return self  # Nothing changes it, and a sweep would copy it for every cell.

    @classmethod
    def of(
        cls,
        path: str | os.PathLike[str] | None,
        text: str | None,
        tokens: Any,
        tokenizer: Any,
        random_tokens: bool,
    ) -> "Corpus":
        """The one source that was given."""
        sources = sum(source is not None for source in (path, text, tokens))
        if sources + random_tokens > 1:
            raise UsageError(_ONE_SOURCE)
        if not sources:
            return cls(None, random_tokens)
        if tokens is None:
            tokens = _encode(_read(Path(path)) if path is not None else str(text), tokenizer)
        ids = as_array(list(tokens) if isinstance(tokens, tuple | bytes) else tokens)
        if ids.ndim not in (1, 2) or ids.shape[-1] < 2 or not ids.size:
            raise UsageError(
                f"Expected at least two token ids in a row, got the shape {ids.shape}."
            )
        if ids.dtype.kind not in "iu" or ids.min() < 0:
            raise UsageError("Token ids must be whole numbers from 0, without padding.")
        return cls(np.atleast_2d(ids))

    def batches(self, config: BenchmarkConfig, rng: Any, vocab_size: int | None) -> Iterator[Array]:
        """Batches of windows of `eval_seq_len + 1` tokens. No token is predicted twice."""
        import jax

        draw = np.random.default_rng(np.asarray(jax.random.bits(rng, (4,))))
        most = config.eval_batches * config.eval_batch_size
        if self.tokens is not None:
            windows = _windows(self.tokens, config.eval_seq_len, most, draw)
        elif not self.random:
            raise UsageError(_ONE_SOURCE)
        elif vocab_size is None:
            raise UsageError("Random tokens need a vocab_size on the paradigm or on the model.")
        else:
            windows = draw.integers(vocab_size, size=(most, config.eval_seq_len + 1))
        require_in_vocabulary(windows, vocab_size)
        for start in range(0, len(windows), config.eval_batch_size):
            yield windows[start : start + config.eval_batch_size].astype(np.int32)


def require_in_vocabulary(tokens: Array, vocab_size: int | None) -> None:
    """JAX does not raise on an index that is out of range."""
    if vocab_size is not None and tokens.max() >= vocab_size:
        raise UsageError(
            f"The data holds the token {tokens.max()}, but the model knows {vocab_size} tokens. "
            "Is this the tokenizer that it was trained with?"
        )


def _windows(tokens: Array, length: int, most: int, draw: np.random.Generator) -> Array:
    length = min(length, tokens.shape[1] - 1)
    per_document = (tokens.shape[1] - 1) // length
    total = len(tokens) * per_document
    chosen = np.sort(draw.choice(total, min(most, total), replace=False))
    document, window = np.divmod(chosen[:, None], per_document)
    return np.asarray(tokens[document, window * length + np.arange(length + 1)])


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(
            f"Cannot read {str(path)[:200]!r}: {error.strerror}. For text itself, pass text=."
        ) from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it so, or pass text=.") from None


def _encode(text: str, tokenizer: Any) -> Any:
    encode = getattr(tokenizer, "encode", tokenizer)
    if isinstance(tokenizer, str) or not callable(encode):
        raise UsageError("Text needs tokenizer=: a function to ids, or an object with encode().")
    encoded = encode(text)
    return (
        encoded["input_ids"] if isinstance(encoded, Mapping) else getattr(encoded, "ids", encoded)
    )
