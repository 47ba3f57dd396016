"""Exports a causal model of Transformers as (tokens, positions) -> the next logits, with its cache as state."""

import inspect
import json
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from transformers import cache_utils

from pumice._export import export, refusing
from pumice.errors import InvalidArgumentError, InvalidFileError, UnsupportedError

DEFAULT_CONTEXT = 4096
# The context of a model that has recurrent layers alone.
ENDLESS = 2**31 - 1
# A prompt is read in chunks of at most this many tokens.
CHUNK = 256
# The attributes of a cache layer that hold tensors: one, or a dict of them.
STATES = ("keys", "values", "conv_states", "recurrent_states")
COUNTERS = ("cumulative_length", "cumulative_length_linear")


def is_recurrent_layer(layer: Any) -> bool:
    return hasattr(layer, "recurrent_states")


def full_length_layer(layer: Any, slots: int) -> Any:
    """A sliding window's own cache is a ring, which cannot go back in time. The mask still keeps the window."""
    name = type(layer).__name__
    if name in ("StaticLayer", "LinearAttentionLayer", "LinearAttentionAndStaticFullAttentionLayer", "DummyLayer"):
        return layer
    if name == "StaticSlidingWindowLayer":
        return cache_utils.StaticLayer(max_cache_len=slots)
    if name == "LinearAttentionAndStaticSlidingWindowAttentionLayer":
        return cache_utils.LinearAttentionAndStaticFullAttentionLayer(
            max_cache_len=slots, number_of_states=layer.number_of_states
        )
    raise UnsupportedError(f"the model's cache has a {name}, which Pumice cannot keep as state")


class NextLogits(torch.nn.Module):
    def __init__(self, model: Any, slots: int) -> None:
        super().__init__()
        self.model = model
        self.cache = transformers.StaticCache(config=model.config, max_cache_len=slots)
        self.cache.layers = [full_length_layer(layer, slots) for layer in self.cache.layers]
        self.parameter_names = set(inspect.signature(model.forward).parameters)
        self.cache_name = next(
            filter(self.parameter_names.__contains__, ("cache", "cache_params", "past_key_values")), ""
        )
        if not self.cache_name:
            raise UnsupportedError(f"{type(model).__name__} takes no cache of Transformers")
        # One token gives each state its shape. To a recurrent layer, zeros are the same as no past.
        with torch.no_grad():
            self.run(torch.zeros(1, 1, dtype=torch.long), torch.zeros(1, dtype=torch.long))
        for name, holder, key in self.places():
            self.register_buffer(name, torch.zeros_like(holder[key], memory_format=torch.contiguous_format))
        if not self._buffers:
            raise UnsupportedError(f"{type(model).__name__} does not fill the cache that it is given")

    def places(self) -> Iterator[tuple[str, dict[Any, Any], Any]]:
        """For each state: a name, and the dict and key under which the cache has it."""
        for number, layer in enumerate(self.cache.layers):
            for attribute in STATES:
                held = vars(layer).get(attribute)
                holder, keys = (held, list(held)) if isinstance(held, dict) else (vars(layer), [attribute])
                for key in keys:
                    if isinstance(holder.get(key), torch.Tensor):
                        yield f"layer{number}_{attribute}_{key}", holder, key

    def run(self, tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        optional = {"position_ids": positions[None], "cache_position": positions, "logits_to_keep": 1}
        arguments = {name: value for name, value in optional.items() if name in self.parameter_names}
        logits: torch.Tensor = self.model(tokens, use_cache=True, **{self.cache_name: self.cache}, **arguments).logits
        return logits[0, -1]

    def forward(self, tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        for name, holder, key in self.places():
            holder[key] = getattr(self, name)
        for layer in self.cache.layers:
            vars(layer).update({name: positions[0].clone() for name in COUNTERS if name in vars(layer)})
        return self.run(tokens, positions)


def choose_context(model: Any, wanted: int | None) -> int:
    most = getattr(model.config.get_text_config(decoder=True), "max_position_embeddings", None) or ENDLESS
    if wanted is None:
        return min(most, DEFAULT_CONTEXT)
    if not isinstance(wanted, int) or not 2 <= wanted <= most:
        raise InvalidArgumentError(f"context_length is from 2 to {most} for this model, not {wanted!r}")
    return wanted


def tokenizer_files(tokenizer: Any) -> dict[str, str]:
    if tokenizer is None:
        return {}
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UnsupportedError(f"{type(tokenizer).__name__} has no tokenizer.json, which a packed file needs")
    files = {
        "tokenizer.json": tokenizer.backend_tokenizer.to_str(),
        "special_tokens_map.json": json.dumps(tokenizer.special_tokens_map),
    }
    return files | ({"chat_template.jinja": tokenizer.get_chat_template()} if tokenizer.chat_template else {})


def stop_tokens(model: Any, tokenizer: Any) -> list[int]:
    found = getattr(model.generation_config, "eos_token_id", None)
    if found is None:
        found = getattr(tokenizer, "eos_token_id", None)
    return [found] if isinstance(found, int) else list(found or ())


def export_causal(
    model: Any, tokenizer: Any, context_length: int | None
) -> tuple[torch.export.ExportedProgram, dict[str, str]]:
    """The program, and the attachments of its packed file."""
    if not isinstance(model, transformers.PreTrainedModel) or model.config.is_encoder_decoder:
        raise InvalidArgumentError(f"a {type(model).__name__} is not a causal language model of Transformers")
    if model.training:
        raise InvalidArgumentError("the model is in training mode; call its eval() first")
    context, files = choose_context(model, context_length), tokenizer_files(tokenizer)
    with refusing(f"{type(model).__name__} does not run with a static cache"):
        module = NextLogits(model, context)
    layers = module.cache.layers
    is_recurrent = any(map(is_recurrent_layer, layers))
    if context_length is None and all(getattr(layer, "keys", None) is None for layer in layers):
        context = ENDLESS
    # Transformers scans a recurrent layer in a Python loop, whose length an export fixes.
    length = 1 if is_recurrent or context < 4 else 3
    free = torch.export.Dim("length", max=max(min(CHUNK, context - 1), 3))
    example = torch.zeros(1, length, dtype=torch.long), torch.arange(length)
    with torch.no_grad():
        program = export(module, example, ({1: free}, {0: free}) if length > 1 else None)
    lines = [f"context_length={context}", f"recurrent={int(is_recurrent)}"]
    lines += [f"stop_token={token}" for token in stop_tokens(model, tokenizer)]
    return program, files | {"generation.txt": "".join(f"{line}\n" for line in lines)}


def read_pretrained(name: str, revision: str | None) -> tuple[Any, Any]:
    """The model in float32, and its tokenizer or None. No code of the repository's own is run."""
    source: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, **source)
        names = ("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json")
        has_tokenizer = any(
            transformers.utils.cached_file(name, file, revision=revision, _raise_exceptions_for_missing_entries=False)
            for file in names
        )
        return model, transformers.AutoTokenizer.from_pretrained(name, **source) if has_tokenizer else None
    except (OSError, ValueError) as error:
        raise InvalidFileError(f"cannot load the language model {name!r}: {error}") from error
