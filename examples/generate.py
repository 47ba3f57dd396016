#!/usr/bin/env python3
"""Streams a language model's answer, and can save the model for generate.cpp and Generate.java."""

import argparse

import pumice


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Why does pumice float?")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on Hugging Face, or a folder"
    )
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    parser.add_argument("--precision", choices=["fp32", "fp16"], default="fp32")
    parser.add_argument("--weights", choices=["int8", "int4"])
    parser.add_argument("--save", metavar="FILE", help="also write a packed file")
    arguments = parser.parse_args()

    chat = pumice.LanguageModel.from_pretrained(
        arguments.model, precision=arguments.precision, weights=arguments.weights
    )
    has_template = "chat_template.jinja" in chat.model.attachment_names
    prompt = [{"role": "user", "content": arguments.prompt}] if has_template else arguments.prompt
    for piece in chat.generate(prompt, max_new_tokens=arguments.tokens):
        print(piece, end="", flush=True)
    print()
    if arguments.save:
        chat.save(arguments.save)


if __name__ == "__main__":
    main()
