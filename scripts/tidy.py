#!/usr/bin/env python3
"""Runs clang-tidy on the sources of a finished build, apart from those that have passed with the same contents.

    tidy.py BUILD CLANG_TIDY [CLANG]

With CLANG, a compiler of clang-tidy's own version, the headers that many files read are parsed once.
"""

import argparse
import hashlib
import json
import os
import shlex
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# The public headers bring these in anyway, so a missing #include of any other still shows.
COMMON = ["cstdint", "functional", "memory", "optional", "span", "string", "string_view", "vector"]
# Headers that many sources read, the largest first. A source starts from the first that it includes anyway.
LAYERS = [
    "tests/support/case.h",
    "src/engine/loading/builder.h",
    "src/engine/execution/executor.h",
    "src/aten/calls/lowering.h",
    "src/kernels/access/context.h",
    "src/vulkan/device.h",
    "src/formats/program.h",
    "src/graph/graph.h",
]
# Fewer sources than this do not repay a precompiled header.
FEWEST_SHARERS = 4


@dataclass(frozen=True)
class Source:
    path: str
    flags: tuple[str, ...]
    inputs: tuple[str, ...]


def output_of(*words: str | Path) -> str:
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


def sources_of(build: Path) -> list[Source]:
    headers: dict[str, list[str]] = {}
    for block in output_of("ninja", "-C", build, "-t", "deps").split("\n\n"):
        target, *paths = block.splitlines() or [""]
        headers[target.partition(": #deps")[0]] = [str(build / path.strip()) for path in paths]
    own_headers = sorted(str(path) for name in ("fuzz", "include", "src") for path in (ROOT / name).rglob("*.h"))
    sources = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        path = Path(entry["file"])
        if (
            path.suffix not in (".c", ".cpp")
            or not path.is_relative_to(ROOT)
            or path.relative_to(ROOT).parts[0] in (".env", build.name)
        ):
            continue
        words = shlex.split(entry["command"])
        # What follows is GCC's precompiled header, which Clang cannot read, and the names of the files.
        end = words.index("-Winvalid-pch" if "-Winvalid-pch" in words else "-o")
        flags = [word for word in words[1:end] if not word.startswith(("-O", "-f", "-DGTEST_HAS_PTHREAD"))]
        # A source that is not built has no list of headers, so any of the project's may be among them.
        inputs = headers.get(words[words.index("-o") + 1]) or own_headers
        sources[path] = Source(str(path), tuple(flags), (str(path), *inputs))
    return list(sources.values())


@cache
def digest_of(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()


def key_of(source: Source, version: str) -> str:
    contents = b"".join(map(digest_of, (str(ROOT / ".clang-tidy"), *source.inputs)))
    return hashlib.sha256(repr((version, source.flags)).encode() + contents).hexdigest()


def prefix_of(source: Source) -> tuple[str, ...]:
    """The headers to precompile for it."""
    inputs = set(map(os.path.normpath, source.inputs))
    layers = [str(ROOT / layer) for layer in LAYERS if str(ROOT / layer) in inputs]
    return (*COMMON, *(["gtest/gtest.h"] if source.path.endswith("_test.cpp") else []), *layers[:1])


def precompile(clang: str, header: Path, headers: tuple[str, ...], flags: tuple[str, ...]) -> list[str]:
    """Gives nothing if Clang finds fault with the headers, which clang-tidy will then report."""
    header.write_text("".join(f'#include "{included}"\n' for included in headers))
    call = [clang, *flags, "-fpch-instantiate-templates", "-xc++-header", str(header), "-o", f"{header}.pch"]
    done = subprocess.run(call, capture_output=True, check=False)
    return [] if done.returncode or done.stderr else ["-include-pch", f"{header}.pch"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("build", type=Path)
    parser.add_argument("clang_tidy")
    parser.add_argument("clang", nargs="?")
    arguments = parser.parse_args()
    folder = arguments.build.resolve() / "tidy"
    folder.mkdir(exist_ok=True)
    version = output_of(arguments.clang_tidy, "--version")
    sources = sources_of(folder.parent)
    pending = [source for source in sources if not (folder / key_of(source, version)).exists()]
    sharers = Counter((prefix_of(source), source.flags) for source in pending)
    precompiled = {
        group: precompile(arguments.clang, folder / f"prefix{number}.h", *group)
        for number, (group, count) in enumerate(sharers.items())
        if arguments.clang and count >= FEWEST_SHARERS
    }

    def passes(source: Source) -> bool:
        prefix = precompiled.get((prefix_of(source), source.flags), [])
        call = [arguments.clang_tidy, "--quiet", source.path, "--", *source.flags, *prefix]
        done = subprocess.run(call, capture_output=True, text=True, check=False)
        if done.returncode == 0:
            (folder / key_of(source, version)).touch()
        else:
            print(done.stdout + done.stderr, flush=True)
        return done.returncode == 0

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failed = list(pool.map(passes, pending)).count(False)
    print(f"clang-tidy: {len(pending)} of {len(sources)} files had changed, and {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
