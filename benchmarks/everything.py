"""Runs the benchmarks, writes each one's output to `results`, and fills the page from those files.

All of them take about six hours, and the talk's table is nearly half of that. Name some to run only
those.
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
PAGE, RESULTS = HERE.parent / "docs" / "benchmarks.md", HERE / "results"
# These compare scores. They use one thread, so that two can run at a time.
SCORES = {
    "further-tables": "tables.py DATA further",
    "further-classes": "tables.py DATA further-classes",
    "further-series": "forecasts.py contests M1 Tourism --peers 100",
    "tables": "tables.py DATA regression",
    "class-tables": "tables.py DATA classes",
    "tabarena": "tabarena.py DATA",
    "uci": "default_scores.py DATA --folds 1",
    "raw-tables": "raw_tables.py DATA",
    "tasks": "default_tasks.py DATA --tasks spectra co2 airline sarcos",
    "few-rows": "few_rows.py DATA",
    "groups": "groups.py",
    "checks": "checks.py DATA",
    "ablations": "ablations.py DATA abalone computers loan_interest nox_emissions",
    "classes": "classes.py DATA --sets letter adult yeast",
    "grades": "outcomes.py DATA grades",
    "lifetimes": "outcomes.py DATA lifetimes",
    "m3": "forecasts.py contests M3 --peers 100 --all",
    "published-forecasts": "published_forecasts.py DATA",
    "published-maps": "published_maps.py DATA",
    "published-campaigns": "published_campaigns.py DATA",
    "panel-effects": "panels.py effects --repeats 5",
    "panel-totals": "panels.py totals --repeats 6",
    "experiments": "experiments.py --botorch-seeds 5",
    "fronts": "fronts.py DATA --botorch-seeds 3",
    "curves": "outputs.py curves --seeds 2",
    "joint-draws": "outputs.py joint_draws --seeds 2",
    "fidelities": "outputs.py fidelities --seeds 2",
    "stack-sums": "outputs.py stacks --seeds 2",
    "questions": "questions.py",
    "point-patterns": "point_patterns.py DATA",
    "bandit": "bandit.py DATA --seeds 1 --epsilons 0.04 0.1",
    "control": "control.py --seeds 0 1",
    "certificates": "certificates.py",
    "tolerance": "tolerance.py DATA --folds 1",
    "talk": "talk_table.py DATA --sets elevators protein",
    "talk-sweep": "talk_sweep.py DATA --sets elevators",
    "lecture": "lecture.py DATA",
    "airline": "airline.py DATA",
    "faces": "faces.py DATA",
}
# These compare times. They use two threads, and nothing else should run beside them.
TIMES = {
    "race": "race.py DATA --again --sets elevators protein series --budget 12",
    "time-limits": "time_limits.py DATA",
    "large": "large.py DATA --ways fit --tables canopy_height_harvard",
    "map": "default_tasks.py DATA --tasks modis small",
    "stations": "stations.py",
    "long-series": "forecasts.py long",
    "many-series": "forecasts.py many --series 3000",
    "from-disk": "from_disk.py --parts sizes",
    "prediction": "prediction_speed.py DATA",
    "explanations": "explanations.py DATA",
    "gradient": "gradient_speed.py DATA",
    "scaling": "engine_scaling.py",
    "hot-paths": "hot_paths.py",
    "rocky": "rocky.py DATA",
    "sound": "sound.py DATA",
    "fastfood": "fastfood.py",
}
RUNS = SCORES | TIMES


def run(name, data):
    """Whether it succeeded. One that fails leaves its earlier results as they were."""
    script, *words = RUNS[name].split()
    command = [sys.executable, HERE / script, *(data if w == "DATA" else w for w in words)]
    threads, said = ("1", "one thread") if name in SCORES else ("2", "two threads")
    env = os.environ | {"OMP_NUM_THREADS": threads}
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, encoding="utf-8", check=False)
    if done.returncode:
        print(done.stdout, file=sys.stderr)
        return False
    text = f"{done.stdout.strip()}\n\n*From `{RUNS[name]}`, at {said}.*\n"
    (RESULTS / f"{name}.md").write_text(text, "utf-8")
    return True


def filled(page):
    """The page, with the file of results NAME between `<!-- NAME -->` and `<!-- end -->`."""

    def block(match):
        results = (RESULTS / f"{match[1]}.md").read_text("utf-8")
        return f"<!-- {match[1]} -->\n\n{results}\n<!-- end -->"

    return re.sub(r"<!-- ([\w-]+) -->.*?<!-- end -->", block, page, flags=re.DOTALL)


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("data", type=Path, help="the data folder; see docs/benchmarks.md")
    options.add_argument("names", nargs="*", help=f"any of {', '.join(RUNS)}")
    args, failed = options.parse_args(), []
    if unknown := set(args.names) - RUNS.keys():
        options.error(f"There is no benchmark named {', '.join(sorted(unknown))}.")
    for name in args.names or RUNS:
        print(name, flush=True)
        if not run(name, args.data):
            failed.append(name)
    PAGE.write_text(filled(PAGE.read_text("utf-8")), "utf-8")
    sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
