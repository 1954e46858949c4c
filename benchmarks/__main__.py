"""Time every feature beside its fastest peer, or a floor, and print a Markdown table.

Each row runs in a process of its own. The peers come with ``pip install '.[bench]'``.
"""

import argparse
import importlib
import multiprocessing
import pkgutil
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from .comparison import CASES, measure_case

SUITES = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent / "suites")])]
HEADER = (
    "| Job | Time | First call | Peak GB | Reference | Reference time | Ratio |\n"
    + "|---" * 7
    + "|"
)


def format_duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{format_number(seconds * scale)} {unit}"


def format_number(value):
    return f"{float(f'{value:.2g}' if value < 100 else f'{value:.3g}'):,g}"


def format_row(label, first_time, best_time, peak, reference_name, reference_time, is_floor):
    if is_floor:
        reference_name, ratio = (
            f"floor: {reference_name}",
            f"{format_number(best_time / reference_time)}× the floor",
        )
    elif best_time < reference_time:
        ratio = f"{format_number(reference_time / best_time)}× faster"
    else:
        ratio = f"**{format_number(best_time / reference_time)}× slower**"
    cells = (
        label,
        format_duration(best_time),
        format_duration(first_time),
        f"{peak:.2f}",
        reference_name,
        format_duration(reference_time),
        ratio,
    )
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("-k", default="", metavar="PATTERN", help="only the rows that match")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suite: {', '.join(unknown)}")
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        for suite in options.suites or SUITES:
            module = importlib.import_module(f"benchmarks.suites.{suite}")
            if labels := [label for label in CASES[suite] if re.search(options.k, label)]:
                print(f"\n### {module.__doc__.splitlines()[0].rstrip('.')}\n\n{HEADER}", flush=True)
            for label in labels:
                print(
                    format_row(label, *pool.submit(measure_case, suite, label).result()), flush=True
                )


if __name__ == "__main__":
    main()
