import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from conftest import ROOT


def test_wheel_gives_the_package_and_the_command(network):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    # Beside build/, so that the compiler cache sees the same relative paths.
    build = ["--no-build-isolation", "--no-deps", f"--config-settings=build-dir={ROOT / 'build-wheel'}"]
    subprocess.run([*pip, "wheel", *build, "--wheel-dir", ".", ROOT], check=True)
    (wheel,) = Path().glob("pumice-*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target", "site", wheel], check=True)
    site = Path("site").resolve()
    assert sum(path.stat().st_size for path in site.rglob("*")) < 8_000_000
    assert (site / "pumice/py.typed").exists()

    environment = os.environ | {"PYTHONPATH": str(site)}
    subprocess.run(
        [site / "bin/pumice", "run", network.path, "-i", network.input, "-o", "out"], check=True, env=environment
    )
    subprocess.run([site / "bin/pumice-runner", "--model_path", network.path], check=True, env=environment)
    script = f"""
import importlib.metadata, numpy, pumice
assert pumice.__file__.startswith({str(site)!r})
assert pumice.__version__ == importlib.metadata.version("pumice")
assert importlib.metadata.entry_points(group="torch_dynamo_backends")["pumice"].module == "pumice.backend"
numpy.save("y.npy", pumice.load({network.path!r})(numpy.load({network.input!r})))
"""
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)
    for path in ("out/0.npy", "y.npy"):
        np.testing.assert_allclose(np.load(path), network.y, atol=1e-5)
