"""Fit the awkward problems with default settings, and measure how far each is from its optimum.

    python benches/converged.py [--seed N] [--problems FIRST END] [--more] [--program PATH]

The distance is √(2·gap / dispersion), where the gap is by how much the model's objective exceeds
that of reference.py. Near the optimum no coefficient is further off, in its own standard errors.
For a quantile it is the excess of the objective, in percent.
It exits 1 if a fit failed, or said "converged" from more than 0.1 away.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import awkward
import pyarrow.parquet as pq
from bench import table
from compare import ask
from measure import build
from reference import distance

MOST_DISTANCE = 0.1
MOST_SECONDS = 300


@dataclass
class Outcome:
    # The exit status, or `None` if the run had to be killed.
    status: int | None
    epochs: int | None = None
    seconds: float | None = None
    distance: float | None = None

    def is_wrong(self) -> bool:
        return self.status == 0 and self.distance is not None and self.distance > MOST_DISTANCE


def fit(program: Path, problem: awkward.Problem, folder: Path) -> Outcome:
    data, model = folder / "data.parquet", folder / "model.json"
    pq.write_table(problem.table(), data, row_group_size=50_000)
    command = [program, "train", data, "--model", model, "--json", *problem.flags()]
    try:
        done = subprocess.run(
            list(map(str, command)), capture_output=True, check=False, timeout=MOST_SECONDS
        )
    except subprocess.TimeoutExpired:
        return Outcome(None)
    report = json.loads(done.stdout or "{}")
    outcome = Outcome(done.returncode, report.get("epochs"), report.get("seconds"))
    if done.returncode == 0:
        size = distance(problem, ask([program, "summary", model, "--json"]))
        assert size > -MOST_DISTANCE / 4, f"the reference is itself {-size} from the optimum"
        outcome.distance = max(size, 0.0)
    return outcome


def describe(problem: awkward.Problem, outcome: Outcome) -> list[str]:
    return [
        f"{problem.family}, L1 {problem.l1:g}, L2 {problem.l2:g}",
        ", ".join(problem.traits),
        f"{sum(codes.max() + 1 for codes in problem.levels.values()):,}",
        "killed" if outcome.status is None else str(outcome.status),
        str(outcome.epochs or ""),
        "" if outcome.seconds is None else f"{outcome.seconds:.1f} s",
        "" if outcome.distance is None else f"{outcome.distance:.3f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--problems", type=int, nargs=2, default=[0, 60])
    parser.add_argument("--more", action="store_true", help="take the second series of families")
    parser.add_argument("--program", type=Path)
    args = parser.parse_args()
    program, outcomes = args.program or build(), []
    heads = ["Problem", "Objective", "Traits", "Levels", "Exit", "Epochs", "Time", "Distance"]
    table(f"Awkward problems, seed {args.seed}", heads, [])
    for number in range(*args.problems):
        problem = awkward.problem(
            args.seed, number, awkward.MORE_FAMILIES if args.more else awkward.FAMILIES
        )
        with tempfile.TemporaryDirectory() as folder:
            outcomes.append(fit(program, problem, Path(folder)))
        print(f"| {number} | {' | '.join(describe(problem, outcomes[-1]))} |", flush=True)
    failed, wrong = sum(it.status != 0 for it in outcomes), sum(it.is_wrong() for it in outcomes)
    epochs = [it.epochs for it in outcomes if it.epochs] or [0]
    print(f"\nOf {len(outcomes)} fits, {failed} failed, and {wrong} exited 0 but were too far off.")
    print(f"The median was {statistics.median(epochs):g} epochs, and the most {max(epochs)}.")
    sys.exit(1 if failed or wrong else 0)


if __name__ == "__main__":
    main()
