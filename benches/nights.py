"""A year of nightly runs on real flights: what the gate's checks reject, and what the cache reads.

Usage: python benches/nights.py FLIGHTS.parquet WORK_DIR [STREAMFIT]
"""

import datetime as dt
import json
import random
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from bench import table
from measure import build

COLUMNS = ["arr_delay", "dep_delay", "distance", "hour", "carrier", "origin", "dest"]
FEATURES = "dep_delay + distance + hour + carrier + origin + dest"
JOBS = {
    "Least squares": ["--target", "arr_delay"],
    "Logistic": ["--family", "binomial", "--formula", f"I(arr_delay > 15) ~ {FEATURES}"],
    "Poisson": ["--family", "poisson", "--formula", f"I(arr_delay > 15) ~ {FEATURES}"],
}
WINDOW, ACCIDENTS, FRESH_EVERY = 30, 50, 5
Change = Callable[[pd.DataFrame, str], pd.DataFrame]


def times(factor: float) -> Change:
    return lambda rows, column: rows.assign(**{column: rows[column] * factor})


def renamed(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    return rows.rename(columns={column: f"new_{column}"})


def nulled(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    return rows.assign(**{column: rows[column].mask(rows.index >= 0)})


# A column of `None` is a file that comes twice.
KINDS: list[tuple[str | None, Change]] = [
    *[(it, times(by)) for it in ["arr_delay", "dep_delay"] for by in [60, 1 / 60]],
    *[("distance", times(by)) for by in [1.609, 1609]],
    *[(it, how) for it in ["arr_delay", "dep_delay", "carrier"] for how in [renamed, nulled]],
    (None, times(1)),
]


def date(number: int) -> dt.date:
    return dt.date(2013, 1, 1) + dt.timedelta(number)


@dataclass
class Job:
    program: Path
    lake: Path
    flags: list[str]

    def ask(self, *arguments: str | Path) -> tuple[Any, str]:
        done = subprocess.run(
            [self.program, *arguments, "--json", "--quiet"],
            check=False,
            capture_output=True,
            text=True,
        )
        if done.returncode not in (0, 3):
            sys.exit(done.stderr)
        return json.loads(done.stdout), done.stderr

    def night(self, number: int, folder: Path, is_cached: bool = True) -> tuple[Any, str]:
        days = f"day >= '{date(number - WINDOW)}' and day < '{date(number)}'"
        filters = ["--where", days, "--validate-where", f"day = '{date(number)}'"]
        gated: list[str | Path] = ["--cache", folder / "cache", "--max-loss-increase", "0.02"]
        model = folder / ("model.json" if is_cached else "fresh.json")
        options = [*self.flags, *filters, "--solver", "newton", *(gated if is_cached else [])]
        return self.ask("train", self.lake, "--model", model, *options)

    def names_accident(self, number: int, folder: Path, dice: random.Random) -> bool:
        """Ruins the validation day or a training day, and runs the night on a copy of the live model."""
        (column, change), day = (
            dice.choice(KINDS),
            number - dice.choice([0, dice.randint(1, WINDOW)]),
        )
        file, trial = self.lake / f"day={date(day)}/part.parquet", folder.with_name("trial")
        shutil.rmtree(trial, ignore_errors=True)
        shutil.copytree(folder, trial)
        ruined, hidden = file.with_name("ruined.parquet"), file.with_name("_part.parquet")
        if column is None:
            shutil.copy(file, ruined)
        else:
            change(pd.read_parquet(file), column).to_parquet(ruined, index=False)
            file.rename(hidden)
        report, _ = self.night(number, trial)
        ruined.unlink()
        if column is not None:
            hidden.rename(file)
        found = [
            it for it in report["findings"] if it["column"] == column and str(ruined) in it["files"]
        ]
        return report["rejected"] is not None and len(found) == len(report["findings"]) == 1

    def errors(self, number: int, folder: Path, is_rejected: bool) -> tuple[float, float]:
        """The cached fit's largest errors against a fresh one: of an estimate, in standard errors, and of those."""
        self.night(number, folder, is_cached=False)
        models = [
            folder / ("model.json.rejected" if is_rejected else "model.json"),
            folder / "fresh.json",
        ]
        cached, fresh = (self.ask("summary", it)[0]["coefficients"] for it in models)
        pairs = [(a, b) for a, b in zip(cached, fresh, strict=True) if b.get("std_error")]
        return (
            max(abs(a["estimate"] - b["estimate"]) / b["std_error"] for a, b in pairs),
            max(abs(a["std_error"] / b["std_error"] - 1) for a, b in pairs),
        )


def year(job: Job, folder: Path, days: int) -> list[str]:
    """Returns the table's row. Moving a file changes its key in the cache, so accidents get a year of their own."""
    nights, errors, named, dice = [], [], 0, random.Random(0)
    ruined = dice.sample(range(WINDOW + 1, days), ACCIDENTS)
    for has_accidents in (False, True):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for number in range(WINDOW, days):
            if has_accidents:
                named += number in ruined and job.names_accident(number, folder, dice)
                job.night(number, folder)
                continue
            nights.append(job.night(number, folder))
            if not nights[-1][0]["converged"]:
                print(f"{date(number)} did not converge: {job.flags}", file=sys.stderr)
            elif number % FRESH_EVERY == 0:
                errors.append(job.errors(number, folder, nights[-1][0]["rejected"] is not None))
    reads = [report["files_read"] for report, _ in nights[1:]]
    return [
        f"{sum(report['rejected'] == 'data_changed' for report, _ in nights)} of {len(nights)}",
        f"{named} of {ACCIDENTS}",
        str(sum(bool(mail) for report, mail in nights if report["rejected"] is None)),
        f"{statistics.median(reads):.0f}, {statistics.mean(reads):.1f}",
        f"{max(it[0] for it in errors):.3f}",
        f"{max(it[1] for it in errors):.2%}",
    ]


def main() -> None:
    flights, work = pd.read_parquet(sys.argv[1]), Path(sys.argv[2])
    program = Path(sys.argv[3]) if len(sys.argv) > 3 else build()
    days = flights.groupby(["month", "day"])
    shutil.rmtree(work / "flights", ignore_errors=True)
    for number, (_, rows) in enumerate(days):
        (folder := work / f"flights/day={date(number)}").mkdir(parents=True)
        rows[COLUMNS].to_parquet(folder / "part.parquet", index=False)
    results = [
        [name, *year(Job(program, work / "flights", flags), work / "night", len(days))]
        for name, flags in JOBS.items()
    ]
    heads = [
        "Fit",
        "Clean nights rejected for their data",
        "Accidents named",
        "Published nights with mail",
    ]
    heads += [
        "Files read: median, mean",
        "Largest error, in standard errors",
        "Largest error of a standard error",
    ]
    table("A year of nights", heads, results)


if __name__ == "__main__":
    main()
