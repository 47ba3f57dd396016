from pathlib import Path

import numpy as np

from conftest import command, report


def variants(network, *options):
    plan = report("inspect", network.path, "--dispatches", *options)["plan"]
    return {dispatch["problem"]: dispatch["variant"] for dispatch in plan}


def test_tuning_is_saved_read_back_and_optional(network):
    defaults = variants(network)
    log = command("run", network.path, "-i", network.input, "-o", "out", "--tune", "--cache-dir", "here", "-v").stderr
    np.testing.assert_allclose(np.load("out/0.npy"), network.y, atol=1e-5)
    (path,) = Path("here").glob("*/tuning.tsv")
    header, *lines = path.read_text().splitlines()
    saved = {problem: variant for _, problem, variant in (line.split("\t") for line in lines)}
    assert header == "pumice tuning 1"
    assert saved and variants(network, "--cache-dir", "here") == defaults | saved

    tried = [line.split("\t")[1:3] for line in log.splitlines() if line.startswith("pumice: tune\t")]
    problem, variant = next(pair for pair in tried if defaults[pair[0]] != pair[1])
    path.write_bytes(f"{header}\r\nuse\t{problem}\t{variant}\r\n".encode())
    assert variants(network, "--cache-dir", "here") == defaults | {problem: variant}

    for damaged in (b"\xff\x00junk", f"{header}\nuse\t{problem}\tgone\nuse\n".encode(), b"pumice tuning 99\n"):
        path.write_bytes(damaged)
        assert variants(network, "--cache-dir", "here") == defaults


def test_cache_that_cannot_be_written_costs_nothing(network):
    Path("file").touch()
    command("run", network.path, "-i", network.input, "-o", "out", "--cache-dir", "file/cache")
    np.testing.assert_allclose(np.load("out/0.npy"), network.y, atol=1e-5)
