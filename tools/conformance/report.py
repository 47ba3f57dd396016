"""The operator page of the docs."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from conformance.samples import is_core
from conformance.sweep import Tally

Results = dict[tuple[str, str], Tally]
MARK = "<!-- The rest is written by tools/conformance. -->"
VERDICTS = ("passed", "refused", "wrong")


def total(tallies: Iterable[Tally]) -> Counter[str]:
    return sum((tally.counts for tally in tallies), Counter())


def summary(results: Results) -> list[str]:
    lines = ["| Ops | Samples | Passed | Refused | Wrong | Not exportable |", "|---|--:|--:|--:|--:|--:|"]
    for title, core in (("Core ATen", True), ("Other", False)):
        counts = total(tally for (name, _), tally in results.items() if is_core(name) == core)
        if samples := sum(counts[verdict] for verdict in VERDICTS):
            passed = f"{counts['passed']} ({counts['passed'] / samples:.2%})"
            cells = (title, samples, passed, counts["refused"], counts["wrong"], counts["unexportable"])
            lines.append("| " + " | ".join(map(str, cells)) + " |")
    return lines


def tables(results: Results, core: bool) -> list[str]:
    names = sorted({name for name, _ in results if is_core(name) == core})
    counts = {name: total(tally for (other, _), tally in results.items() if other == name) for name in names}
    missing = [name for name in names if counts[name]["refused"] and not counts[name]["passed"] + counts[name]["wrong"]]
    lines = ["| OpInfo | Passed | Refused | Wrong |", "|---|--:|--:|--:|"]
    for name in names:
        if counts[name]["passed"] or counts[name]["wrong"]:
            lines.append(f"| `{name}` | " + " | ".join(str(counts[name][verdict]) for verdict in VERDICTS) + " |")
    if missing:
        lines += ["", "Always refused: " + ", ".join(f"`{name}`" for name in missing) + "."]
    return lines


def write_page(path: Path, results: Results, method: str) -> None:
    """Keeps the prose above the mark, and replaces what follows it."""
    prose = path.read_text().partition(MARK)[0] if path.exists() else ""
    lines = [MARK, "", method, "", *summary(results)]
    for title, core in (("Core ATen ops", True), ("Other ops", False)):
        if any(is_core(name) == core for name, _ in results):
            lines += ["", f"### {title}", "", *tables(results, core)]
    path.write_text(prose + "\n".join(lines) + "\n")
