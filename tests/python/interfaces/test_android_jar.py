"""The Java bindings use only what Android has. Debian's `android.jar` is that of API 23, older than Pumice needs."""

import shutil
import subprocess
from pathlib import Path

import pytest

from conftest import ROOT

# Debian 12 and 13 lack the package, and these have the same version of it.
SUITES = ("bullseye", "sid")


def unpack(folder: Path) -> None:
    partial = folder.with_suffix(".partial")
    partial.parent.mkdir(exist_ok=True)
    call = ["mmdebstrap", "--quiet", "--variant=extract", "--include=libandroid-23-java"]
    # It does not read the machine's own setting, which may accept a mirror that lags.
    lag = subprocess.check_output(["apt-config", "dump", "Acquire::Check-Valid-Until"], text=True).strip()
    call += [f"--aptopt={lag}"] if lag else []
    for suite in SUITES:
        shutil.rmtree(partial, ignore_errors=True)
        if subprocess.run([*call, suite, partial]).returncode == 0:
            partial.rename(folder)
            return
    pytest.fail(f"libandroid-23-java could be unpacked from none of {SUITES}")


@pytest.fixture(scope="module")
def android_jar() -> Path:
    folder = ROOT / ".env/android"
    if not folder.exists():
        unpack(folder)
    return folder / "usr/lib/android-sdk/platforms/android-23/android.jar"


def test_bindings_compile_against_android(android_jar: Path) -> None:
    sources = sorted((ROOT / "java/src/main/java").rglob("*.java"))
    call = ["javac", "-source", "8", "-target", "8", "-bootclasspath", android_jar, "-d", ".", *sources]
    done = subprocess.run(call, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert Path("org/pumice/Module.class").exists()
