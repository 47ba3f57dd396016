"""The benchmark's results as a Markdown table, ratios and a chart."""

import statistics
from itertools import cycle
from pathlib import Path
from typing import Any

from bench.peers import ENGINES

# By model, then by engine.
Results = dict[str, dict[str, dict[str, Any]]]

TITLES = {name: engine.title for name, engine in ENGINES.items()}


def engines_in(results: Results) -> list[str]:
    return [engine for engine in TITLES if any(engine in row for row in results.values())]


def time_of(results: Results, model: str, engine: str) -> float | None:
    return results.get(model, {}).get(engine, {}).get("ms")


def cell(result: dict[str, Any] | None) -> str:
    if result is None:
        return ""
    if "failed" in result:
        return "fails"
    return f"{result['ms']:.3g}" + (f" ({result['error']:.0e})" if "error" in result else "")


def table(results: Results) -> list[str]:
    engines = engines_in(results)
    rows = [["Model", *(TITLES[engine] for engine in engines)], ["---"] * (len(engines) + 1)]
    rows += [[model, *(cell(row.get(engine)) for engine in engines)] for model, row in results.items()]
    return [
        "Milliseconds from host input to host output (relative error):",
        "",
        *(f"| {' | '.join(row)} |" for row in rows),
    ]


def ratios(results: Results, group: str, models: list[str]) -> list[str]:
    lines = []
    for peer in engines_in(results):
        if (ours := ENGINES[peer].rival) is None:
            continue
        pairs = {model: (time_of(results, model, ours), time_of(results, model, peer)) for model in models}
        by_model = {model: mine / theirs for model, (mine, theirs) in pairs.items() if mine and theirs}
        if by_model:
            worst = max(by_model, key=by_model.__getitem__)
            mean = statistics.geometric_mean(by_model.values())
            lines.append(
                f"- {group}, {TITLES[ours]} / {TITLES[peer]}: geometric mean {mean:.3g} over {len(by_model)} models, "
                f"at worst {by_model[worst]:.3g} ({worst})"
            )
    return lines


def notes(results: Results) -> list[str]:
    lines = []
    for model, row in results.items():
        for engine, result in row.items():
            if "failed" in result:
                lines.append(f"- {TITLES[engine]} fails on {model}: {result['failed']}")
            elif "flops" in result:
                lines.append(
                    f"- {TITLES[engine]}{' (tuned)' * result['tuned']} on {model}: {result['dispatches']} dispatches, "
                    f"{result['flops'] / result['ms'] * 1e-9:.3g} TFLOP/s, "
                    f"{result['weight_bytes'] / result['ms'] * 1e-6:.0f} GB/s of weights, "
                    f"first result in {result['load_ms']:.0f} ms"
                )
    return sorted(lines)


def devices_in(results: Results) -> str:
    return ", ".join(
        sorted({result["device"] for row in results.values() for result in row.values() if "device" in result})
    )


def describe(results: Results, groups: dict[str, list[str]]) -> str:
    """The ratios are given for each of the `groups` of models."""
    means = [line for group, models in groups.items() for line in ratios(results, group, models)]
    return "\n".join([f"On {devices_in(results)}.", *table(results), "", *means, "", *notes(results)])


def draw(results: Results, models: list[str], path: Path) -> None:
    """The fp16 times, as dots on a logarithmic axis."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import FormatStrFormatter

    models = [model for model in models if model in results]
    figure = Figure(figsize=(8, 1.6 + 0.32 * len(models)), layout="constrained")
    axes = figure.subplots()
    for engine, marker in zip((name for name in engines_in(results) if name.endswith("fp16")), cycle("osD^vPX")):
        points = [(time, row) for row, model in enumerate(models) if (time := time_of(results, model, engine))]
        if points:
            is_ours = engine.startswith("pumice")
            axes.scatter(
                *zip(*points, strict=True),
                s=70 if is_ours else 30,
                marker=marker,
                label=TITLES[engine],
                zorder=2 + is_ours,
            )
    axes.set(xscale="log", ylim=(len(models) - 0.5, -0.5), title=f"At fp16 on {devices_in(results)}")
    axes.set_xlabel("Milliseconds from host input to host output; less is better")
    axes.set_yticks(range(len(models)), models)
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.grid(which="both", color="0.92")
    axes.set_axisbelow(True)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path)
