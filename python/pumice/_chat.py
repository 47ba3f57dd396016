"""The command `pumice chat`."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pumice import errors
from pumice._language import DEFAULTS, LanguageModel

CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "pumice chat",
        description="Talks to a language model. Each line of the input is one message, and /reset starts again.",
    )
    add = parser.add_argument
    add("model", metavar="NAME|FILE", help="a packed file, or a name on Hugging Face or a folder, which need PyTorch")
    add("-p", "--prompt", help="answer this one message, and end")
    add("--system", metavar="TEXT", help="a system message")
    add("--save", metavar="FILE", help="write a packed file, and end")
    add("--precision", choices=["fp32", "fp16"])
    add("--weights", choices=["int8", "int4"])
    add("--context-length", type=int, metavar="N", help="of a model that is converted; the default is at most 4096")
    add("--device", metavar="INDEX|NAME|reference")
    add("--emulate", metavar="GPU")
    for name, default in DEFAULTS.items():
        add(
            "--" + name.replace("_", "-"), type=type(default), default=default, metavar="N", help="default: %(default)s"
        )
    return parser.parse_args(words)


def as_text(text: str) -> str:
    """What comes from a model's file must not steer the terminal."""
    return CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], text)


def open_model(arguments: argparse.Namespace) -> LanguageModel:
    names = ("precision", "weights", "device", "emulate")
    options: Any = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    if not Path(arguments.model).is_file() and not arguments.model.endswith(".pumice"):
        return LanguageModel.from_pretrained(arguments.model, context_length=arguments.context_length, **options)
    if arguments.context_length is not None:
        raise errors.InvalidArgumentError("a packed file's context length is fixed; convert the model again")
    return LanguageModel.load(arguments.model, **options)


def lines() -> Iterator[str]:
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if line.strip():
            yield line.removesuffix("\r")


def answer(model: LanguageModel, prompt: str | list[dict[str, str]], arguments: argparse.Namespace) -> str:
    pieces = []
    try:
        for piece in model.generate(prompt, **{name: getattr(arguments, name) for name in DEFAULTS}):
            pieces.append(piece)
            print(as_text(piece), end="", flush=True)
    except KeyboardInterrupt:
        if not sys.stdin.isatty():
            raise
    finally:
        print(flush=True)
    if model.finish_reason == "length":
        print(f"pumice: the answer was cut at --max-new-tokens {arguments.max_new_tokens}", file=sys.stderr)
    return "".join(pieces)


def converse(model: LanguageModel, arguments: argparse.Namespace) -> None:
    has_template = "chat_template.jinja" in model.model.attachment_names
    if not has_template:
        if arguments.system is not None:
            raise errors.InvalidArgumentError("the model has no chat template, so it takes no --system")
        print("pumice: the model has no chat template, so it continues each line as a text", file=sys.stderr)
    first = [] if arguments.system is None else [{"role": "system", "content": arguments.system}]
    messages = first
    for line in lines() if arguments.prompt is None else [arguments.prompt]:
        if line.strip() == "/reset":
            messages = first
            continue
        asked = [*messages, {"role": "user", "content": line}]
        try:
            messages = [
                *asked,
                {"role": "assistant", "content": answer(model, asked if has_template else line, arguments)},
            ]
        except errors.ContextFullError as error:
            if arguments.prompt is not None or not sys.stdin.isatty():
                raise
            print(f"pumice: {error}; /reset starts again", file=sys.stderr)


def chat(words: list[str]) -> int:
    """Returns the exit status, which is as for the other commands."""
    arguments = parse(words)
    try:
        model = open_model(arguments)
        print(f"pumice: device: {model.model.device.name}", file=sys.stderr)
        if arguments.save is not None:
            model.save(arguments.save)
        if arguments.save is None or arguments.prompt is not None:
            converse(model, arguments)
    except (errors.Error, UnicodeError) as error:
        print(f"pumice: error: {as_text(str(error))}", file=sys.stderr)
        return 3 if isinstance(error, errors.DeviceError) else 4 if isinstance(error, errors.InternalError) else 2
    except KeyboardInterrupt:
        return 130
    return 0
