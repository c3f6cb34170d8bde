"""Writes the README's three figures and the tables of docs/accuracy.md from stored results.

usage: figures.py [--check]

It reads:

- auto/results.jsonl, with a line for each program: `program`, `gpu`, `held_out`, `speedup`, and
  the `pass_ms` of its `plain` and `tuned` runs. A run that failed has no speedup, and counts as 1.
- patches/results.jsonl, likewise for `tune --patch`, with the `edits` and the `verified_steps`.
- scores.json in each folder of accuracy/recordings, from `score.py --store`.
- simulated.jsonl in the held-out folder, from simulated.py.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean, mean, median
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
RECORDINGS = ROOT / "bench/accuracy/recordings"
SECTION = re.compile(r"(<!-- bench/figures.py writes this: (\w+) -->\n).*?(<!-- end -->)", re.S)
CLOSE_PEAK = 0.02
Row = dict[str, Any]


def read_rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def read_scores(folder: str) -> dict[str, Row]:
    return json.loads((RECORDINGS / folder / "scores.json").read_text())


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    head, *body = (f"| {' | '.join(map(str, row))} |" for row in [headings, *rows])
    return "\n".join([head, "|---" * len(headings) + "|", *body])


def speedup_of(program: Row) -> float:
    return program.get("speedup") or 1


def mean_speedup(programs: Iterable[Row]) -> float:
    return geometric_mean(map(speedup_of, programs))


def errors_of(jobs: Iterable[Row], figure: str) -> list[float]:
    return [abs(job[figure] / job[f"measured_{figure}"] - 1) for job in jobs]


def ms(run: Row) -> str:
    time_ms = run.get("pass_ms")
    return "" if not time_ms else f"{time_ms:,.0f}" if time_ms >= 100 else f"{time_ms:#.3g}"


def auto_table(programs: list[Row]) -> str:
    rows = [
        (
            program["program"],
            ms(program["plain"]),
            ms(program.get("tuned", {})),
            f"{program['speedup']:.2f}x" if program.get("speedup") else "failed",
            "yes" if program["held_out"] else "no",
        )
        for program in sorted(programs, key=speedup_of, reverse=True)
    ]
    for held_out, word in (False, "no"), (True, "yes"):
        if group := [program for program in programs if program["held_out"] == held_out]:
            rows.append(("geometric mean", "", "", f"{mean_speedup(group):.2f}x", word))
    return table(["Program", "Unchanged, ms", "With `auto`, ms", "Speed-up", "Held out"], rows)


def patches_table(programs: list[Row]) -> str:
    rows = [
        (
            program["program"],
            ", ".join(f"`{edit}`" for edit in program["edits"]) or "no patch",
            program.get("verified_steps", ""),
            ms(program.get("plain", {})),
            ms(program.get("tuned", {})),
            f"{speedup_of(program):.2f}x",
        )
        for program in sorted(programs, key=speedup_of, reverse=True)
    ]
    rows.append(("geometric mean", "", "", "", "", f"{mean_speedup(programs):.2f}x"))
    headings = ["Program", "Edits", "Steps verified", "Unchanged, ms", "Patched, ms", "Speed-up"]
    return table(headings, rows)


def steps_table() -> str:
    rows = [
        (
            prediction,
            score["cases"],
            f"{score['mean_error']:.1%}",
            f"{score['median_error']:.1%}",
            f"{score['inside_range']:.0%}",
            f"{score['median_width']:.0%}",
            held_out,
        )
        for folder, held_out in (("held-out", "partly"), ("fit", "no"))
        for prediction, score in read_scores(folder).items()
    ]
    headings = ["Prediction", "Cases", "Error", "Median", "In range", "Range's width", "Held out"]
    return table(headings, rows)


def simulated_table(jobs: list[Row]) -> str:
    # A measured step of generate is a whole answer, but a simulated one is a token.
    timed = [job for job in jobs if not job["job"].startswith("generate")]
    groups = {
        "peak memory": errors_of(jobs, "peak_mib"),
        "a GPU-bound step": errors_of((job for job in timed if job["gpu_bound"]), "step_ms"),
        "any other step": errors_of((job for job in timed if not job["gpu_bound"]), "step_ms"),
    }
    rows = [
        (name, len(errors), *(f"{of(errors):.1%}" for of in (mean, median, max)), "partly")
        for name, errors in groups.items()
    ]
    return table(["Prediction", "Cases", "Error", "Median", "Worst", "Held out"], rows)


def auto_headline(programs: list[Row]) -> str:
    gpus = " and an ".join(sorted({program["gpu"] for program in programs}))
    unseen = [program for program in programs if program["held_out"]]
    seen = [program for program in programs if not program["held_out"]]
    words = f"- **Faster:** on an {gpus}, `--apply auto` made {len(unseen)} held-out programs "
    words += f"**{mean_speedup(unseen):.1f} times faster**, by geometric mean, and the {len(seen)} "
    words += f"that it was built on {mean_speedup(seen):.1f} times."
    if slower := sum(speedup_of(program) < 1 for program in programs):
        words += f" It slowed {slower} of them all."
    if failed := sum(not program["speedup"] for program in programs):
        words += f" The run failed for {failed}, which counts as no gain."
    return words


def headlines(programs: list[Row], jobs: list[Row]) -> str:
    fix = read_scores("held-out")["after a fix"]
    close = sum(error <= CLOSE_PEAK for error in errors_of(jobs, "peak_mib"))
    return (
        f"{auto_headline(programs)}\n"
        f"- **Will it fit:** with no GPU, peak memory was predicted **within {CLOSE_PEAK:.0%}** "
        f"for {close} of {len(jobs)} runs on an H100. Those jobs were held out of fitting, though "
        "some rules were written after seeing them.\n"
        "- **Why is it slow:** the step time after a fix was predicted with a mean error of "
        f"**{fix['mean_error']:.1%}**, over {fix['cases']} changes to the same held-out jobs."
    )


def main() -> None:
    programs = read_rows(ROOT / "bench/auto/results.jsonl")
    jobs = read_rows(RECORDINGS / "held-out/simulated.jsonl")
    sections = {
        "headlines": headlines(programs, jobs),
        "auto": auto_table(programs),
        "patches": patches_table(read_rows(ROOT / "bench/patches/results.jsonl")),
        "steps": steps_table(),
        "simulated": simulated_table(jobs),
    }
    for page in ROOT / "README.md", ROOT / "docs/accuracy.md":
        old = page.read_text()
        new = SECTION.sub(lambda found: f"{found[1]}{sections[found[2]]}\n{found[3]}", old)
        if new == old:
            continue
        if "--check" in sys.argv:
            sys.exit(f"{page.name} is out of date. Run bench/figures.py.")
        page.write_text(new)


if __name__ == "__main__":
    main()
