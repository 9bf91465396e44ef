"""Time fits beside what no fit can beat, reading the bytes, and beside DuckDB's totals of the same columns.

    python benches/engine.py WORK_DIR [--flights FLIGHTS.parquet] [--release PROGRAM] [--rounds N]

`--release` is a build of the last release, to time as well. Needs Linux and GNU time.
"""

import os
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import duckdb
import layouts
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from bench import Bench, parser, table
from measure import Command, once, warm

CLAIMS = "--family poisson --exposure exposure --memory-limit 256MiB"
WIDE = "--family binomial --memory-limit 512MiB"
# Each workload's options, and those of each of its runs.
RUNS = {
    "dense": ("", ["--epochs 1", "", "--solver newton"]),
    "trips": ("", [""]),
    "claims": (CLAIMS, ["", "--solver newton"]),
    "clicks": (WIDE, ["--epochs 1", "--epochs 1 --threads 1", ""]),
    "embed": (WIDE, ["--epochs 1"]),
    "tiny-files": ("", [""]),
}
FLIGHTS = ["month", "dep_delay", "air_time", "distance", "hour", "carrier", "origin", "dest"]
WRITERS: dict[str, Callable[[pa.Table, Path], object]] = {
    "pyarrow": pq.write_table,
    "polars": lambda rows, path: pl.DataFrame(rows).write_parquet(path),
    "duckdb": lambda rows, path: duckdb.from_arrow(rows).write_parquet(str(path)),
}


def write_flights(source: Path, work: Path) -> list[str]:
    """Writes the flights thirty times over, which is 10 million rows, with each of the writers."""
    rows = pq.read_table(source, columns=[*FLIGHTS, "arr_delay"]).rename_columns([*FLIGHTS, "y"])
    for name, write in WRITERS.items():
        if not (folder := work / f"flights-{name}/train").exists():
            folder.mkdir(parents=True)
            write(pa.concat_tables([rows] * 30), folder / "all.parquet")
    return [f"flights-{name}" for name in WRITERS]


def read(folder: Path) -> None:
    """Two threads read half of each file each, into a buffer of 256 KiB."""

    def halves(which: int) -> None:
        buffer = bytearray(256 << 10)
        for path in sorted(folder.iterdir()):
            file = os.open(path, os.O_RDONLY)
            starts = range(0, os.fstat(file).st_size, len(buffer))
            for start in [starts[: len(starts) // 2], starts[len(starts) // 2 :]][which]:
                os.preadv(file, [buffer], start)
            os.close(file)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(halves, [0, 1]))


def totals(folder: Path) -> None:
    def total(field: pa.Field) -> str:
        if pa.types.is_nested(field.type):
            return f"sum(list_sum({field.name}))"
        is_text = pa.types.is_string(field.type) or pa.types.is_large_string(field.type)
        return f"sum(strlen({field.name}))" if is_text else f"sum({field.name}::double)"

    columns = ", ".join(map(total, pq.read_schema(next(folder.iterdir()))))
    with duckdb.connect(config={"threads": 2}) as engine:
        engine.execute(f"select {columns} from read_parquet(?)", [f"{folder}/*.parquet"]).fetchall()


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def evict(folder: Path) -> None:
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main_thread_share(command: Command) -> float:
    """The share of the CPU time on the main thread, which sets up, merges and solves. That bounds the serial work."""
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    nanoseconds = int(
        Path(f"/proc/{process.pid}/task/{process.pid}/schedstat").read_text().split()[0]
    )
    _, process.returncode, usage = os.wait4(process.pid, 0)
    return nanoseconds / 1e9 / (usage.ru_utime + usage.ru_stime)


@dataclass
class Programs:
    ours: Bench
    release: Bench | None

    def rows(self, layout: str, common: str, variants: list[str]) -> list[list[str]]:
        """Everything takes turns, so that the machine's drift is shared out. The first round is not counted."""
        folder = self.ours.work / layout / "train"
        flags = [
            f"{common} {it}" + ("" if "--threads" in it else " --threads 2") for it in variants
        ]
        benches = [self.ours, *filter(None, [self.release])]
        floors, runs = [], []
        for _ in range(self.ours.rounds + 1):
            warm([folder])
            floors.append([timed(partial(it, folder)) for it in (read, totals)])
            # Ours goes last, so that its model is the one that is left.
            runs.append(
                [[once(bench.train(layout, it)) for bench in benches[::-1]][::-1] for it in flags]
            )
        reading, summing = (statistics.median(it) for it in zip(*floors[1:]))
        rows = []
        for at, variant in enumerate(variants):
            now, *before = (
                statistics.median(it[at][which].seconds for it in runs[1:])
                for which in range(len(benches))
            )
            rows.append(
                [
                    f"`{layout}`" + (f", `{variant}`" if variant else ""),
                    *[f"{it:.2f} s" for it in (reading, summing, now)],
                    f"{now / reading:.1f}",
                    f"{now / summing:.2f}",
                    str(runs[-1][at][0].printed["epochs"]),
                    f"{max(it[at][0].peak_mib for it in runs):.0f} MiB",
                    f"{main_thread_share(self.ours.train(layout, flags[at])):.1%}",
                    *[f"{it:.2f} s" for it in before],
                ]
            )
        return rows


def cold(bench: Bench) -> None:
    folder, command = bench.work / "dense/train", bench.train("dense", "--threads 2 --epochs 1")
    fit = partial(subprocess.run, list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    works: list[Callable[[], object]] = [partial(read, folder), fit]
    times: list[list[float]] = [[], []]
    for _ in range(bench.rounds):
        for work, own in zip(works, times):
            evict(folder)
            own.append(timed(work))
    reading, epoch = map(statistics.median, times)
    row = [f"{reading:.2f} s", f"{epoch:.2f} s", f"{epoch / reading:.2f}"]
    table("`dense`, from a cold page cache", ["Read", "One epoch", "Ratio"], [row])


def main() -> None:
    arguments = parser(__doc__, rounds=5)
    arguments.add_argument("--flights", type=Path)
    arguments.add_argument("--release", type=Path)
    args = arguments.parse_args()

    ours = Bench.of(args)
    layouts.make_all(ours.work, RUNS)
    real = write_flights(args.flights, ours.work) if args.flights else []
    programs = Programs(ours, args.release and Bench(ours.work, args.release, args.rounds))
    all_runs = RUNS | {name: ("", [""]) for name in real}
    rows = [row for layout, run in all_runs.items() for row in programs.rows(layout, *run)]
    heads = [
        "Run",
        "Read",
        "DuckDB",
        "streamfit",
        "To the read",
        "To DuckDB",
        "Epochs",
        "Peak memory",
        "Main thread",
    ]
    table("Beside the read and DuckDB", heads + ["Last release"] * bool(args.release), rows)
    cold(ours)


if __name__ == "__main__":
    main()
