#!/usr/bin/env python3
"""Times Pumice and its peers on one machine, from host inputs to host outputs.

    benchmark.py --pumice build/pumice --jobs 8 --chart docs/benchmark.svg
    benchmark.py --engines pumice_fp16 cuda_graph_fp16 --again resnet50 batched bert_dynamic

Exports and results.json stay in --folder, and a later call goes on from there. Each engine runs in a process of its
own, so one that crashes is listed as failing.
"""

import argparse
import json
import multiprocessing
import os
import shutil
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from bench import peers, report
from bench.job import Job, Result
from models import catalogue, held_out, yolo, zoo

COMPARED = [*zoo.NETWORKS, *yolo.MODELS]
GROUPS = {"First set": COMPARED, "Second set": list(held_out.MODELS)}
PATIENCE_S = 900
# A fork server imports PyTorch once for all processes.
CONTEXT = multiprocessing.get_context("spawn") if os.name == "nt" else multiprocessing.get_context("forkserver")


@torch.no_grad()
def work(job: Job, threads: int, parent: Connection) -> None:
    """Says None when it is prepared, waits for its turn, and sends the result."""
    with (job.scratch / "log.txt").open("w") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
    torch.set_num_threads(threads)
    try:
        measure = peers.ENGINES[job.engine].prepare(job)
        parent.send(None)
        parent.recv()
        parent.send(measure())
    except Exception as error:
        parent.send({"failed": catalogue.summarize(error)})
        raise


class Worker:
    def __init__(self, job: Job, threads: int) -> None:
        self.job = job
        self.connection, theirs = CONTEXT.Pipe()
        self.process = CONTEXT.Process(target=work, args=(job, threads, theirs))
        self.process.start()
        theirs.close()

    def answer(self) -> Result | None:
        if not self.connection.poll(PATIENCE_S):
            self.process.kill()
            return {"failed": f"no answer in {PATIENCE_S} s"}
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            self.process.join()
            return {"failed": f"the process ended with status {self.process.exitcode}"}

    def measure(self) -> Result:
        with suppress(OSError):  # If it has died, its answer says so.
            self.connection.send(None)
        result = self.answer()
        assert result is not None
        # Some engines hang or crash while they shut down.
        self.process.kill()
        self.process.join()
        return result


def export_all(names: list[str], arguments: argparse.Namespace) -> list[str]:
    """Returns the models that could be exported."""
    wanted = [name for name in names if not (arguments.folder / name / "model.pt2").exists()]
    with catalogue.process_pool(arguments.jobs, CONTEXT.get_start_method()) as pool:
        errors = {name: pool.submit(catalogue.export, name, arguments.folder / name) for name in wanted}
    for name, future in errors.items():
        if error := future.exception():
            print(f"skipping {name}: {catalogue.summarize(error)}", flush=True)
    return [name for name in names if name not in errors or errors[name].exception() is None]


def program_of(engine: str, arguments: argparse.Namespace) -> str | None:
    flag = peers.ENGINES[engine].program
    return flag and getattr(arguments, flag)


def present_engines(arguments: argparse.Namespace) -> list[str]:
    reasons = {engine: peers.why_absent(engine, program_of(engine, arguments)) for engine in arguments.engines}
    for engine, reason in reasons.items():
        if reason:
            print(f"skipping {engine}: {reason}", flush=True)
    return [engine for engine, reason in reasons.items() if not reason]


def run_all(jobs: list[Job], at_once: int, results: report.Results, path: Path) -> None:
    for start in range(0, len(jobs), at_once):
        workers = [Worker(job, catalogue.threads_for(at_once)) for job in jobs[start : start + at_once]]
        failures = [worker.answer() for worker in workers]
        for worker, failure in zip(workers, failures, strict=True):
            result = results.setdefault(worker.job.model, {})[worker.job.engine] = failure or worker.measure()
            print(f"{worker.job.model} {worker.job.engine}: {result.get('failed') or report.cell(result)}", flush=True)
            path.with_suffix(".partial").write_text(json.dumps(results, indent=1))
            path.with_suffix(".partial").replace(path)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "names", nargs="*", default=[*COMPARED, "held_out", "llama"], help="models or groups, as for accept.py"
    )
    parser.add_argument("--engines", nargs="+", choices=peers.ENGINES, default=list(peers.ENGINES))
    parser.add_argument("--pumice", default="pumice", help="the command to time")
    parser.add_argument("--device", help="a Vulkan device's index or part of its name")
    parser.add_argument("--tune", action="store_true", help="let Pumice tune its kernels first")
    parser.add_argument("--executor-runner", help="ExecuTorch's executor_runner, built with its Vulkan backend")
    parser.add_argument("--llama-bench", help="llama.cpp's llama-bench, built with its Vulkan back end")
    parser.add_argument("--benchncnn", help="ncnn's benchncnn, built with Vulkan, with its .param files beside it")
    parser.add_argument("--folder", type=Path, default=Path("build/benchmark"), help="for exports and results")
    parser.add_argument("--again", action="store_true", help="measure anew what results.json already holds")
    parser.add_argument("--jobs", type=int, default=1, help="exports and compiles at once; timings never overlap")
    parser.add_argument("--seconds", type=float, default=1, help="to warm up, and again to measure")
    parser.add_argument("--chart", type=Path, help="draw the fp16 times into this .svg or .png")
    parser.add_argument("--report-only", action="store_true", help="print and draw results.json, and measure nothing")
    return parser


def main() -> None:
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # The usual check leaves forked processes without CUDA.
    # Not Transformers, which imports torchao if it is there, and that starts CUDA.
    multiprocessing.set_forkserver_preload(["__main__", "torch._dynamo", "torchvision"])
    parser = make_parser()
    arguments = parser.parse_args()
    arguments.folder = arguments.folder.resolve()
    path = arguments.folder / "results.json"
    results: report.Results = json.loads(path.read_text()) if path.exists() else {}
    if not arguments.report_only:
        if shutil.which(arguments.pumice) is None:
            parser.error(f"there is no command {arguments.pumice}; give --pumice build/pumice")
        engines, names = present_engines(arguments), catalogue.expand(arguments.names, parser)
        todo = [
            (name, engine)
            for engine in engines
            for name in names
            if arguments.again or engine not in results.get(name, {})
            if (meant := peers.ENGINES[engine].models) is None or name in meant
        ]
        exported = export_all(list(dict.fromkeys(name for name, _ in todo)), arguments)
        settings = (arguments.pumice, arguments.device, arguments.tune)
        jobs = [
            Job(name, engine, arguments.folder / name, *settings, program_of(engine, arguments), arguments.seconds)
            for name, engine in todo
            if name in exported
        ]
        run_all(jobs, arguments.jobs, results, path)
    print(f"\n{report.describe(results, GROUPS)}")
    if arguments.chart:
        report.draw(results, [*COMPARED, *held_out.MODELS], arguments.chart)


if __name__ == "__main__":
    main()
