"""python -m benchmarks.coverage: prints the study as Markdown, and exits with 1 if a target is missed."""

import importlib
import sys
import time

import click

PARTS = {
    "tuning": "grid",
    "held_out": "grid",
    "exponential": "exponential",
    "real": "real",
    "real_far_tails": "real",
    "null": "experiments",
    "effects": "experiments",
    "readout": "experiments",
    "dependence": "dependence",
    "forecasts": "forecasts",
    "backtest": "forecasts",
    "designs": "designs",
    "held_out_designs": "designs",
    "models": "models",
    "flags": "flags",
    "checks": "flags",
    "ids": "ids",
    "more_ids": "ids",
    "shortcuts": "shortcuts",
    "queries": "queries",
    "query_band": "queries",
    "brute_force": "queries",
    "halves": "halves",
    "halves_flags": "halves",
    "halves_time": "halves",
    "shares_time": "queries",
    "analysts": "analysts",
    "held_out_analysts": "analysts",
    "windows": "windows",
    "costly": "costly",
    "bands": "together",
    "segments": "fragile",
    "near_ties": "fragile",
    "tied_medians": "fragile",
    "skew": "fragile",
    "max_t": "together",
    "prob_best": "together",
    "looks": "looks",
    "slow_looks": "looks",
    "looks_power": "looks",
    "looks_alarms": "looks",
    "looks_plans": "looks",
    "quarters": "shrinkage",
    "shops": "shrinkage",
    "log_faults": "health",
    "healthy_logs": "health",
    "shortfalls": "shortfalls",
    "bends": "shortfalls",
}
WITH_CASES = ("looks", "slow_looks", "log_faults", "healthy_logs")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--scale", type=click.FloatRange(0.01, 10), default=1.0, help="Multiplies the number of samples.")
@click.option("--case", "cases", multiple=True, help="Runs only the cases whose names hold this text.")
def main(parts: tuple[str, ...], scale: float, cases: tuple[str, ...]) -> None:
    """Runs the PARTS of the coverage study, or all of them. With fewer samples, noise alone can miss a target."""
    if cases and not set(parts or PARTS) <= set(WITH_CASES):
        raise click.UsageError(f"--case goes with these parts only: {', '.join(WITH_CASES)}.")
    missed, arguments = False, (scale, cases) if cases else (scale,)
    for part in parts or PARTS:
        print(f"\n## {part}\n", flush=True)
        start = time.process_time()
        targets = list(getattr(importlib.import_module(f"benchmarks.coverage.{PARTS[part]}"), part)(*arguments))
        print("| Measure | Result | Target | |\n|---|---|---|---|")
        for each in targets:
            print(f"| {each.name} | {each.figure} | {each.goal} | {'met' if each.met else '**missed**'} |")
        print(f"\n{time.process_time() - start:.0f} s of processor time.", flush=True)
        missed |= not all(each.met for each in targets)
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
