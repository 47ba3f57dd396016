"""Text generation."""

import numbers
import operator
import os
import tempfile
import threading
from collections.abc import Generator, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from pumice import _native
from pumice._device import FilePath
from pumice._export import compile_program, refusing
from pumice._model import Model, Options, check_options, device_for, open_native, parse_seed
from pumice.errors import CancelledError, ContextFullError, InvalidArgumentError

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from pumice._text import Messages, Text


class Sampling(TypedDict, total=False):
    """How tokens are chosen. The penalty, the temperature, top-k and top-p apply in that order, as in Transformers."""

    max_new_tokens: int
    """The default is 256."""
    temperature: float
    """0, the default, always takes the likeliest token."""
    top_k: int | None
    """Draws from so many of the likeliest tokens. The default, 0, means all."""
    top_p: float | None
    """Draws from the fewest of the likeliest tokens that together have this probability."""
    repetition_penalty: float | None
    """Above 1, it makes the tokens of the prompt and of the answer less likely."""
    seed: int | None
    """The default is 0."""


# In the order of `_native.Generator.start`.
DEFAULTS = {"max_new_tokens": 256, "temperature": 0.0, "top_k": 0, "top_p": 1.0, "repetition_penalty": 1.0, "seed": 0}
# Enough for the bytes of one character.
TOKENS_BEFORE = 4


def numbers_of(sampling: Sampling) -> list[Any]:
    if unknown := sorted(set(sampling) - set(DEFAULTS)):
        raise InvalidArgumentError(f"there is no option {unknown[0]!r}; choose from {', '.join(DEFAULTS)}")
    given: dict[str, Any] = DEFAULTS | {name: value for name, value in sampling.items() if value is not None}
    values: list[Any] = []
    for name, value in given.items():
        if name == "seed":
            values.append(parse_seed(value))
        elif isinstance(DEFAULTS[name], float) and isinstance(value, numbers.Real):
            values.append(float(value))
        elif isinstance(value, numbers.Integral):
            values.append(max(min(int(value), 2**62), -(2**62)))
        else:
            raise InvalidArgumentError(f"{name} takes a number such as {DEFAULTS[name]}, not {value!r}")
    return values


class LanguageModel:
    """A causal language model on a device, from `from_pretrained`, `from_transformers` or `load`.

    It has one answer under way at a time: a new one ends the one before.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        """What runs a step, for `check` or `profile`. Its state is the cache, so call `reset` after using it."""
        self._generator = _native.Generator(model._native)
        self.context_length: int = self._generator.context_length()
        """The most tokens that a prompt and its answer may have together."""
        self._lock, self._answer = threading.Lock(), object()

    @classmethod
    def load(cls, path: FilePath, **options: "Unpack[Options]") -> "LanguageModel":
        """Loads a file that `save` wrote. It does not need PyTorch."""
        # The kernels for the export's example length may never be needed.
        model = Model(*open_native(path, options, lazy=True))
        if options.get("tune"):
            import numpy as np

            model.tune(np.zeros((1, 1), np.int64), np.zeros(1, np.int64))
        return cls(model)

    @classmethod
    def from_pretrained(
        cls,
        name: FilePath,
        *,
        revision: str | None = None,
        context_length: int | None = None,
        **options: "Unpack[Options]",
    ) -> "LanguageModel":
        """Converts a model of Transformers, by its name on Hugging Face or its folder. See `from_transformers`."""
        check_options(options)
        with refusing("converting a model needs PyTorch and Transformers"):
            from pumice._causal import read_pretrained

        return cls.from_transformers(
            *read_pretrained(os.fsdecode(name), revision), context_length=context_length, **options
        )

    @classmethod
    def from_transformers(
        cls, model: Any, tokenizer: Any = None, *, context_length: int | None = None, **options: "Unpack[Options]"
    ) -> "LanguageModel":
        """Converts a causal model that is in memory. Without a tokenizer, only `generate_tokens` works.

        `context_length` sets the size of the cache. The default is the model's own limit, but at most 4096.
        """
        check_options(options)
        device_for(options)
        with refusing("converting a model needs PyTorch and Transformers"):
            from pumice._causal import export_causal

        program, attachments = export_causal(model, tokenizer, context_length)
        shared: Any = {
            name: value for name, value in options.items() if name in ("precision", "weights", "keep_fp32", "cancel")
        }
        # The model keeps the file mapped, which outlives its name.
        with tempfile.TemporaryDirectory(prefix="pumice-", ignore_cleanup_errors=True) as folder:
            path = Path(folder) / "model.pumice"
            compile_program(program, shared | {"device": "reference"}, lazy=True).save(path, attachments=attachments)
            return cls.load(path, **options)

    def save(self, path: FilePath) -> None:
        """Writes a packed file, with the tokenizer and the chat template."""
        self.model.save(path)

    def generate(
        self,
        prompt: "str | Messages",
        *,
        template_variables: Mapping[str, Any] | None = None,
        **sampling: "Unpack[Sampling]",
    ) -> Generator[str, None, None]:
        """Streams the answer to a list of messages, or the continuation of a text. See `Sampling`.

        Give the whole conversation each time; the part that is already in the cache is not computed again.
        `template_variables` go to the chat template, as `tools` or `enable_thinking` do.

        Raises:
            ContextFullError: At once if the prompt is too long, and after the last piece if the answer is.
        """
        is_text = isinstance(prompt, str)
        text = prompt if isinstance(prompt, str) else self._text.render(prompt, template_variables or {})
        tokens = self._text.encode(text, adds_special_tokens=is_text)
        return self._pieces(self.generate_tokens(tokens, **sampling), tokens[-TOKENS_BEFORE:] if is_text else [])

    def generate_tokens(self, prompt: Iterable[int], **sampling: "Unpack[Sampling]") -> Generator[int, None, None]:
        """The same from tokens to tokens. A stop token is not given."""
        try:
            tokens = [operator.index(token) for token in prompt]
        except TypeError as error:
            raise InvalidArgumentError(f"the prompt is a flat list of whole numbers: {error}") from error
        if len(tokens) > self.context_length:
            raise ContextFullError(
                f"the context is full: the prompt has {len(tokens)} tokens, and context_length is {self.context_length}"
            )
        if wide := [token for token in tokens if abs(token) >= 2**63]:
            raise InvalidArgumentError(f"the prompt has the token {wide[0]}, which is in no vocabulary")
        with self._lock:
            self._generator.start(tokens, *numbers_of(sampling))
            self._answer = object()
            return self._tokens(self._answer)

    def stop(self) -> None:
        """Ends the answer under way, from any thread. Leaving the loop over its pieces does so too."""
        self._generator.stop()

    def reset(self) -> None:
        """Empties the cache."""
        self._generator.reset()

    def prepare(self) -> None:
        """Builds the kernels for prompts of every length now, so that no answer waits for the driver's compiler."""
        self.model.prepare()

    @property
    def finish_reason(self) -> str | None:
        """Why the last answer ended: "stop_token", "length", "context_full" or "stopped". None before its end."""
        reason = self._generator.finish_reason()
        return None if reason == "none" else reason

    @property
    def reused_tokens(self) -> int:
        """How many tokens of the last prompt were found in the cache."""
        return self._generator.reused_tokens()

    @property
    def tokenizer(self) -> Any:
        """A `tokenizers.Tokenizer`, or from version 1 of that library a `CompiledTokenizer`."""
        return self._text.tokenizer

    def __repr__(self) -> str:
        return f"<pumice.LanguageModel with a context of {self.context_length} on {self.model.device.name}>"

    @cached_property
    def _text(self) -> "Text":
        from pumice._text import Text

        return Text(self.model)

    def _tokens(self, answer: object) -> Generator[int, None, None]:
        while True:
            with self._lock:
                if answer is not self._answer:
                    raise CancelledError("a later answer of the same model has ended this one")
                token = self._generator.next()
                if token is None and self.finish_reason == "context_full":
                    raise ContextFullError(f"the context is full: context_length is {self.context_length}")
            if token is None:
                return
            yield token

    def _pieces(self, tokens: Iterable[int], before: Sequence[int]) -> Generator[str, None, None]:
        pieces: list[str] = []
        full: ContextFullError | None = None

        def until_full() -> Generator[int, None, None]:
            nonlocal full
            try:
                yield from tokens
            except ContextFullError as error:
                full = error

        for piece in self._text.decode(until_full(), before):
            pieces.append(piece)
            yield piece
        if full is not None:
            full.text = "".join(pieces)
            raise full
