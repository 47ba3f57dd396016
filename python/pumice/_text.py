"""Between text and tokens, with what a packed language model carries. It needs `tokenizers` and Jinja alone."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

from pumice._model import Model
from pumice.errors import InvalidArgumentError, InvalidFileError, UnsupportedError

try:
    import jinja2.ext
    import jinja2.sandbox
    import tokenizers
except ImportError as error:
    raise UnsupportedError(f"text needs the package {error.name}; install pumice[chat]") from error

Messages = Sequence[Mapping[str, Any]]


class GenerationTag(jinja2.ext.Extension):
    """`{% generation %}` marks a template's answers for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def refuse_messages(reason: str) -> NoReturn:
    raise InvalidArgumentError(f"the chat template refuses the messages: {reason!r}")


def read_tokenizer(text: str) -> Any:
    """It neither cuts nor pads a prompt. From version 1, the library encodes with a compiled form."""
    tokenizer: Any = tokenizers.Tokenizer.from_str(text)
    if hasattr(tokenizer, "compile"):
        tokenizer.truncation = tokenizer.padding = None
        return tokenizer.compile()
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


class Text:
    def __init__(self, model: Model) -> None:
        self._model = model
        if "tokenizer.json" not in model.attachment_names:
            raise InvalidArgumentError("the model has no tokenizer, so it takes no text; use generate_tokens")
        contents = model.attachment("tokenizer.json")
        try:
            self.tokenizer = read_tokenizer(contents.decode("utf-8-sig"))
        except Exception as error:  # The library raises no class of its own.
            raise InvalidFileError(f"the model's tokenizer.json cannot be read: {error}") from error

    @cached_property
    def _template(self) -> jinja2.Template:
        names = self._model.attachment_names
        if "chat_template.jinja" not in names:
            raise InvalidArgumentError("the model has no chat template, so it takes text and not messages")
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[GenerationTag, jinja2.ext.loopcontrols]
        )
        # Jinja's own escapes HTML.
        sandbox.filters["tojson"] = lambda value, **how: json.dumps(value, **{"ensure_ascii": False, **how})
        known = {"raise_exception": refuse_messages, "strftime_now": lambda form: datetime.now().strftime(form)}
        try:
            if "special_tokens_map.json" in names:
                known |= json.loads(self._model.attachment("special_tokens_map.json"))
            return sandbox.from_string(self._model.attachment("chat_template.jinja").decode("utf-8-sig"), known)
        except (jinja2.TemplateError, ValueError, TypeError, RecursionError) as error:
            raise InvalidFileError(f"the model's chat template cannot be read: {error}") from error

    def render(self, messages: Messages, variables: Mapping[str, Any]) -> str:
        if not isinstance(messages, Sequence) or not all(
            isinstance(one, Mapping) and "role" in one for one in messages
        ):
            raise InvalidArgumentError(
                "a prompt is a str, or a list of messages such as {'role': 'user', 'content': 'Hi'}"
            )
        if not messages:
            raise InvalidArgumentError("the list of messages is empty")
        template, defaults = self._template, {"add_generation_prompt": True, "tools": None, "documents": None}
        try:
            return template.render({**defaults, **variables, "messages": messages})
        except (jinja2.TemplateError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
            raise InvalidArgumentError(f"the chat template failed on these messages: {error}") from error

    def encode(self, text: str, adds_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeError as error:
            raise InvalidArgumentError(f"the prompt is not valid Unicode: {error}") from error
        return list(self.tokenizer.encode(text, add_special_tokens=adds_special_tokens).ids)

    def decode(self, tokens: Iterable[int], before: Sequence[int]) -> Iterator[str]:
        """Pieces of whole characters. A token's text depends on those `before`, which may decide a leading space."""
        window, known = list(before), len(before)
        shown: str = self.tokenizer.decode(window)
        for token in tokens:
            window.append(token)
            text = self.tokenizer.decode(window)
            if len(text) > len(shown) and not text.endswith("\N{REPLACEMENT CHARACTER}"):
                yield text[len(shown) :]
                window = window[known:]
                shown, known = self.tokenizer.decode(window), len(window)
        if rest := self.tokenizer.decode(window)[len(shown) :]:
            yield rest
