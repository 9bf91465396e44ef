"""Compare two builds of the command: their coefficients, and on the workloads their times.

    python benches/compare.py OLD NEW [--work WORK_DIR] [--rounds N]

Without WORK_DIR it fits the fixtures. With it, it fits each workload that WORK_DIR has, and needs
GNU time. Each is fitted by the default solver, by `newton` and by `gd`.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import table
from measure import ROOT, Command, in_turn

CLAIMS = "--formula claims~age+log(value)+region+body --family poisson --exposure exposure"
PREMIUM = "--formula pure_premium~age+log(value)+region+body --weight exposure"
FIXTURES = [
    ("houses.parquet", "--target price"),
    ("houses.csv", "--target price --no-intercept"),
    ("houses.feather", "--target price --family gamma"),
    ("houses.parquet", "--target price --family huber --delta 10000"),
    ("flights.parquet", "--target arr_delay --exclude tailnum"),
    ("flights.parquet", "--formula I(arr_delay>15)~distance+carrier+origin --family binomial"),
    ("policies.parquet", CLAIMS),
    ("policies.parquet", f"{PREMIUM} --family tweedie --power 1.5"),
]
PENALTIES = ["", "--l2 0.01", "--l1 0.001"]
HASHED_FIXTURES = [
    ("houses.parquet", "--target price --max-levels 2"),
    ("flights.parquet", "--target arr_delay"),
    ("flights.parquet", "--formula I(arr_delay>15)~distance+carrier+tailnum --family binomial"),
]
WORKLOADS = {
    "dense": "",
    "sorted": "",
    "trips": "",
    "claims": "--family poisson --exposure exposure",
    "embed": "--family binomial",
    "clicks": "--family binomial",
}


@dataclass
class Case:
    data: Path
    flags: str
    # Added to the flags, for this case alone.
    variant: str


def cases(work: Path | None) -> Iterator[Case]:
    if work is None:
        for file, flags in FIXTURES:
            for penalty in PENALTIES:
                for solver in ["", "--solver newton", "--solver gd --epochs 50"]:
                    yield Case(ROOT / "fixtures" / file, flags, f"{penalty} {solver}".strip())
        for file, flags in HASHED_FIXTURES:
            yield from (Case(ROOT / "fixtures" / file, flags, it) for it in PENALTIES)
        return
    for name, flags in WORKLOADS.items():
        # Only the default solver hashes columns.
        solvers = [""] if name == "clicks" else ["", "--solver newton", "--solver gd --epochs 3"]
        if (work / name).exists():
            yield from (Case(work / name / "train", f"--target y {flags}", it) for it in solvers)


def train(program: Path, data: Path, flags: str, model: Path) -> Command:
    return [program, "train", data, "--model", model, "--json", "--quiet", *flags.split()]


def ask(command: Command) -> Any:
    done = subprocess.run(list(map(str, command)), capture_output=True, check=True)
    return json.loads(done.stdout)


def coefficients(program: Path, model: Path, field: str) -> dict[str, float]:
    listed = ask([program, "summary", model, "--json"])["coefficients"]
    return {it["name"]: it[field] for it in listed if field in it}


def std_errors(program: Path, case: Case, hashed: list[str], model: Path) -> dict[str, float]:
    """Returns those of the unpenalised fit, with any hashed columns left out."""
    flags = f"{case.flags} --solver newton --max-levels 1000".replace("--max-levels 2", "")
    for name in hashed:
        flags = f"{flags.replace(f'+{name}', '')} --exclude {name}"
    ask(train(program, case.data, flags, model))
    return coefficients(program, model, "std_error")


def compare(programs: list[Path], case: Case, rounds: int, folder: Path) -> list[str]:
    models, flags = [folder / "old.json", folder / "new.json"], f"{case.flags} {case.variant}"
    commands = {
        it.stem: train(program, case.data, flags, it) for program, it in zip(programs, models)
    }
    runs = list(in_turn(commands, rounds).values()) if rounds else []
    reports = [run.printed for run in runs] or [ask(it) for it in commands.values()]
    old, new = (coefficients(program, it, "estimate") for program, it in zip(programs, models))
    assert old.keys() == new.keys(), f"{flags}: the coefficients have different names"
    gaps = {name: abs(new[name] - old[name]) for name in old if new[name] != old[name]}
    relative = max((gap / max(abs(old[it]), abs(new[it])) for it, gap in gaps.items()), default=0)
    in_errors = ""
    if relative > 1e-9:
        errors = std_errors(programs[0], case, reports[0]["hashed"], folder / "errors.json")
        in_errors = f"{max(gap / errors[it] for it, gap in gaps.items() if it in errors):.0e}"
    is_same = models[0].read_bytes() == models[1].read_bytes()
    times = [f"{run.seconds:.2f} s, {run.peak_mib:.0f} MiB" for run in runs]
    return [
        f"{case.data.parent.name}/{case.data.name} {flags}",
        ", ".join(str(report["epochs"]) for report in reports),
        "same bytes" if is_same else f"{relative:.0e}",
        in_errors,
        *(times + [f"{runs[1].seconds / runs[0].seconds:.3f}"] if runs else []),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("programs", type=Path, nargs=2)
    parser.add_argument("--work", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    heads = ["Fit", "Epochs", "Relative difference", "In standard errors"]
    heads += ["Old", "New", "Ratio of times"] if args.work else []
    table("Old and new", heads, [])
    with tempfile.TemporaryDirectory() as folder:
        for case in cases(args.work):
            row = compare(args.programs, case, args.rounds if args.work else 0, Path(folder))
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
