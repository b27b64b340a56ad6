"""Test error against the seconds of a fit, and peak memory, for gaussure and its peers.

Tables are fold 0 of three UCI sets. The series is 100,000 minutes of household power, tested on
1,000 of them at random. Results are kept in a file, and only the missing ones are run, so a race
that was cut off goes on, and a finished one is printed and drawn again.
"""

import json
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import race_picture
from common import Split, header, parser, peak_megabytes, row, timed, uci
from race_entrants import DEEP, DEFAULT, HURRIED, ON_SERIES, ON_TABLES, SVGP

from gaussure import metrics

SERIES = "series"
SETS = ["elevators", "protein", "kin40k", SERIES]
BUDGET = 25  # seconds, which is about what our default takes


def series(folder, rows=100_000):
    table = pd.read_parquet(
        folder / "household_power.parquet", columns=["timestamp", "Global_active_power"]
    )
    when, y = table["timestamp"][:rows], table["Global_active_power"].to_numpy(float)[:rows]
    X = ((when - when[0]) / pd.Timedelta("1min")).to_numpy()[:, None]
    test = np.random.default_rng(0).permutation(rows) < 1000
    y = (y - y[~test].mean()) / y[~test].std()
    return Split(X[~test], y[~test], X[test], y[test])


def entrants(name):
    return ON_SERIES if name == SERIES else ON_TABLES


@cache
def load(folder, name):
    return series(folder) if name == SERIES else uci(folder, name, 0)


def run(args, name, entrant, budget):
    """One entrant's curve on one set, and the memory that it added to its process."""
    data = load(args.data, name)
    if name != SERIES and not entrant.startswith("gaussure"):
        data = data.standardised()
    settings = {}
    if args.smoke:
        few = slice(None, None, len(data.y) // 1000)
        data = data._replace(X=data.X[few], y=data.y[few])
        settings = {DEEP: {"epochs": (1, 2)}, SVGP: {"epochs": 2}, DEFAULT: {"time_limit": 1}}
        settings[HURRIED] = {"limits": (0.25, 0.5)}
    start, curve = peak_megabytes(), []
    fits = entrants(name)[entrant](data, args.device, budget, **settings.get(entrant, {}))
    for seconds, predict, note in fits:
        predicting, found = timed(lambda predict=predict: predict(data.X_test))
        found = found if isinstance(found, tuple) else (found,)
        if not entrant.startswith("gaussure") and np.isnan(found).any():
            continue  # In float32 a peer can fail at one checkpoint, which then has no score.
        rmse, nlpd = metrics.rmse(data.y_test, found[0]), metrics.nlpd(data.y_test, *found)
        scores = {"rmse": rmse, "nlpd": nlpd}
        curve.append({"seconds": seconds, **scores, "predicting": predicting, "note": note})
    return {"curve": curve, "megabytes": peak_megabytes() - start}


def in_forked_process(args, name, *others):
    """A fork has its own peak memory, and spares each entrant some six seconds of imports."""
    load(args.data, name)  # here, since the peak of reading a file would hide a smaller one
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(run, args, name, *others).result()


def print_scores(name, results):
    header(name, "RMSE", "NLPD", "seconds to fit", "to predict", "peak MB", "ends at")
    for entrant, result in results.items():
        last = result["curve"][-1]
        scores = f"{last['rmse']:.3f}", f"{last['nlpd']:.3f}"
        costs = (
            f"{last['seconds']:.1f}",
            f"{last['predicting']:.2f}",
            f"{result['megabytes']:,.0f}",
        )
        row(entrant, *scores, *costs, last["note"])


def print_target(results):
    """Returns how many times sooner than the SVGP we reach its final RMSE, on each set."""
    names = "SVGP's RMSE", "its seconds", "first reached by", "RMSE", "seconds", "share"
    header("set", *names, "target of 1/20")
    speedups = {}
    for name, found in results.items():
        if not {SVGP, DEEP} <= found.keys():
            continue
        goal, cells = found[SVGP]["curve"][-1], ["no fit of ours", "", "", "", "missed"]
        for entrant, fit in ours_by_time(found):
            if fit["rmse"] <= goal["rmse"]:
                ratio = speedups[name] = goal["seconds"] / fit["seconds"]
                cells = [f"{entrant}, {fit['note']}", f"{fit['rmse']:.3f}", f"{fit['seconds']:.1f}"]
                cells += [f"1/{ratio:.1f}", "met" if ratio >= 20 else "missed"]
                break
        row(name, f"{goal['rmse']:.3f}", f"{goal['seconds']:.0f}", *cells)
    return speedups


def ours_by_time(found):
    fits = [(e, fit) for e in found if e.startswith("gaussure") for fit in found[e]["curve"]]
    return sorted(fits, key=lambda pair: pair[1]["seconds"])


def print_losses(results):
    """Each peer's checkpoints that no fit of ours matches in both time and score."""
    header(
        "set", "score", "a peer is ahead of every fit of ours that is as quick, at these seconds"
    )
    for name, found in results.items():
        ours = [fit for _, fit in ours_by_time(found)]
        for score in "rmse", "nlpd":
            leads = []
            for entrant, result in found.items():
                times = [p["seconds"] for p in result["curve"] if _ahead(p, ours, score)]
                if times and not entrant.startswith("gaussure"):
                    span = dict.fromkeys(f"{t:.1f}" for t in (min(times), max(times)))
                    leads.append(f"{entrant}: {' to '.join(span)}")
            row(name, score.upper(), "; ".join(leads) or "none")


def _ahead(point, ours, score):
    """Before our first fit ends, a peer has to beat that fit's score."""
    rivals = [fit for fit in ours if fit["seconds"] <= point["seconds"]] or ours[:1]
    return all(point[score] < fit[score] for fit in rivals)


def capped(entrant):
    """Our fits and the SVGP of 100 epochs run to their end. The other peers have a budget."""
    return entrant != SVGP and not entrant.startswith("gaussure")


def complete(args, kept):
    """Runs what is missing, and writes the results after each entrant."""
    jobs = [(name, entrant) for name in args.sets for entrant in entrants(name)]
    for name, entrant in sorted(jobs, key=lambda job: capped(job[1])):
        missing = args.again or entrant not in kept.get(name, {})
        if missing and any(part in entrant for part in args.only):
            budget = (args.budget or BUDGET) if capped(entrant) else None
            began = time.perf_counter()  # `timed` would start CUDA, which no fork can then use.
            result = in_forked_process(args, name, entrant, budget)
            seconds = time.perf_counter() - began
            kept.setdefault(name, {})[entrant] = result | {"in_all": seconds, "budget": budget}
            (draft := args.results.with_suffix(".part")).write_text(json.dumps(kept) + "\n")
            draft.replace(args.results)
            print(f"{name}: {entrant}, {seconds:.0f} s in all", file=sys.stderr)


def arguments():
    options = parser(__doc__)
    options.add_argument("--sets", nargs="+", default=SETS, choices=SETS)
    options.add_argument("--only", nargs="+", default=[""], help="parts of entrants' names to run")
    options.add_argument("--again", action="store_true", help="run those that have results too")
    options.add_argument("--budget", type=float, help=f"seconds for a peer; by default {BUDGET}")
    options.add_argument("--results", type=Path, help="by default benchmarks/race_DEVICE.json")
    options.add_argument("--picture", type=Path, help="by default docs/images/race.png")
    options.add_argument("--smoke", type=Path, metavar="FOLDER", help="try it out on a few rows")
    args, here = options.parse_args(), Path(__file__).resolve().parent
    args.results = args.results or (args.smoke or here) / f"race_{args.device}.json"
    args.picture = args.picture or (args.smoke or here.parent / "docs" / "images") / "race.png"
    if args.smoke:
        args.smoke.mkdir(parents=True, exist_ok=True)
        args.budget = args.budget or 1
    return args


def main():
    args = arguments()
    kept = json.loads(args.results.read_text()) if args.results.exists() else {}
    complete(args, kept)
    results = {
        name: {entrant: kept[name][entrant] for entrant in entrants(name) if entrant in kept[name]}
        for name in SETS
        if kept.get(name)
    }
    every = [result for found in results.values() for result in found.values()]
    budgets = " or ".join(f"{b:g}" for b in sorted({r["budget"] for r in every} - {None})) or "0"
    print(
        f"The race took {sum(result['in_all'] for result in every) / 60:.1f} minutes. Every peer "
        f"but the SVGP of 100 epochs was capped at about {budgets} s a set, and most would "
        "improve with longer. Each point of GPyTorch and celerite2 is a "
        "checkpoint of one run, and every other a whole fit. Prediction is off the clock. "
        "GPBoost estimates its kernel on a subset, and conditions on all rows as it predicts. "
        "Peak MB is what fitting and predicting add to the imports and the data."
    )
    for name, found in results.items():
        print_scores(name, found)
    speedups = print_target(results)
    print_losses(results)
    caption = f"Peers other than the SVGP of 100 epochs were capped at about {budgets} s."
    race_picture.draw(results, SVGP, speedups, caption).savefig(args.picture, dpi=110)


if __name__ == "__main__":
    main()
