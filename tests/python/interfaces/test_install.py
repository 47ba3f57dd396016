"""The installed tree, as a program outside the checkout meets it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from conftest import ROOT


def output_of(*words, **environment):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    output_of("cmake", "--install", ROOT / "build", "--prefix", folder / "first", "--strip")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def library(prefix):
    (path,) = prefix.glob("lib*/**/libpumice.so")
    return path


def assert_finds_the_best_score(network, *words, **environment):
    position, score = output_of(*words, **environment).split()
    assert (int(position), float(score)) == (network.y.argmax(), pytest.approx(float(network.y.max()), abs=1e-5))


def test_shared_library_is_small_and_needs_only_the_runtimes(library):
    assert library.stat().st_size <= 4_000_000
    needed = set(re.findall(r"\(NEEDED\).*\[(lib[\w+]+)", output_of("readelf", "--dynamic", library)))
    assert "libc" in needed
    assert needed <= {"libc", "libm", "libdl", "libpthread", "libgcc_s", "libstdc++"}


def test_shared_library_exports_only_the_interface(prefix, library):
    symbols = [line.split(maxsplit=2)[2] for line in output_of("nm", "-DC", "--defined-only", library).splitlines()]
    assert "typeinfo for pumice::Error" in symbols
    public = r"pumice_\w+$|(\w+ (name )?for )?pumice::(unstable::|[A-Z]\w*(::|$)|\w+(\[abi:cxx11\])?\()"
    assert [name for name in symbols if not re.match(public, name)] == []
    declared = re.findall(r"PUMICE_API .*?(pumice_\w+)\(", (prefix / "include/pumice/c_api.h").read_text())
    assert sorted(declared) == sorted(name for name in symbols if name.startswith("pumice_"))


def test_cmake_package_builds_the_examples(prefix, network):
    shutil.copytree(ROOT / "examples", "app")
    output_of("cmake", "-S", "app", "-B", "app/build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", "app/build")
    network.x.numpy().tofile("x.raw")
    assert_finds_the_best_score(network, "app/build/run_model", network.path, network.input)
    assert_finds_the_best_score(network, "app/build/run_model_c", network.path, "x.raw")
    refused = subprocess.run(["app/build/run_model", "missing.pt2", network.input], capture_output=True, text=True)
    assert refused.returncode == 1
    assert "missing.pt2" in refused.stderr


@pytest.mark.parametrize("static", [False, True])
def test_pkg_config_links_a_c_program(library, network, static):
    query = ["pkg-config", "--cflags", "--libs", *["--static"] * static, "pumice"]
    flags = output_of(*query, PKG_CONFIG_PATH=str(library.parent / "pkgconfig"))
    flags = flags.replace("-lpumice", "-l:libpumice.a") if static else flags
    output_of("cc", "-std=c99", "-pedantic", "-Wall", "-Werror", ROOT / "examples/run_model.c", *flags.split())
    network.x.numpy().tofile("x.raw")
    search = {} if static else {"LD_LIBRARY_PATH": str(library.parent)}
    assert_finds_the_best_score(network, Path("a.out").resolve(), network.path, "x.raw", **search)
