"""The benchmark's inputs: the workloads, and `dense` laid out in other ways."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Container
from pathlib import Path

import deltalake
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

HERE = Path(__file__).parent
Maker = Callable[[Path, Path], None]


def workload(name: str, *flags: str) -> Maker:
    def make(_work: Path, out: Path) -> None:
        subprocess.run([sys.executable, HERE / "workloads.py", name, out, *flags], check=True)

    return make


def dense_rows(work: Path, rows: int) -> pa.Table:
    files = sorted((work / "dense/train").iterdir())[: -(-rows // 1_000_000)]
    return pa.concat_tables(pq.read_table(file) for file in files).slice(0, rows)


def one_file(work: Path, out: Path) -> None:
    pq.write_table(dense_rows(work, 10_000_000), out / "train/all.parquet")


def one_row_group(work: Path, out: Path) -> None:
    """About 500 MB."""
    rows = 2_500_000
    pq.write_table(dense_rows(work, rows), out / "train/all.parquet", row_group_size=rows)


def one_record_batch(work: Path, out: Path) -> None:
    table = dense_rows(work, 2_500_000).combine_chunks()
    with pa.ipc.new_file(out / "train/all.arrow", table.schema) as writer:
        writer.write_table(table)


def small_files(work: Path, out: Path) -> None:
    """2,000 files, each of five row groups of 100 rows."""
    table = dense_rows(work, 1_000_000)
    for number in range(2000):
        part = table.slice(500 * number, 500)
        pq.write_table(part, out / f"train/part-{number:05}.parquet", row_group_size=100)


def tiny_files(work: Path, out: Path) -> None:
    """20,000 files of 50 rows."""
    table = dense_rows(work, 1_000_000)
    for number in range(20_000):
        pq.write_table(table.slice(50 * number, 50), out / f"train/part-{number:05}.parquet")


def text(work: Path, out: Path) -> None:
    pyarrow.csv.write_csv(dense_rows(work, 2_000_000), out / "train/all.csv")
    os.link(work / "dense/test.parquet", out / "test.parquet")


def daily(name: str) -> Maker:
    """31 partitions."""

    def make(work: Path, out: Path) -> None:
        table = pq.read_table(work / name / "train")
        rows = len(table) // 31
        for day in range(31):
            folder = out / f"train/day=2026-01-{day + 1:02}"
            folder.mkdir()
            pq.write_table(table.slice(rows * day, rows), folder / "part-0.parquet")

    return make


def as_delta(name: str) -> Maker:
    """The same files, with a Delta log."""

    def make(work: Path, out: Path) -> None:
        for file in (work / name / "train").iterdir():
            os.link(file, out / "train" / file.name)
        deltalake.convert_to_deltalake(out / "train")

    return make


def tenfold(name: str) -> Maker:
    def make(work: Path, out: Path) -> None:
        for file in (work / name / "train").iterdir():
            for copy in range(10):
                os.link(file, out / f"train/{copy}-{file.name}")

    return make


# Each comes after those that it is made from.
LAYOUTS: dict[str, Maker] = {
    "dense": workload("dense"),
    "dense-arrow": workload("dense", "--format", "arrow"),
    "sorted": workload("sorted"),
    "claims": workload("claims"),
    "clicks": workload("clicks"),
    "embed": workload("embed"),
    "trips": workload("trips"),
    "classes": workload("classes"),
    "stores": workload("stores"),
    "panel": workload("panel"),
    "chain": workload("chain"),
    "panel-x10": workload("panel", "--rows", "50000000"),
    "one-file": one_file,
    "one-row-group": one_row_group,
    "one-record-batch": one_record_batch,
    "small-files": small_files,
    "tiny-files": tiny_files,
    "dense-delta": as_delta("dense"),
    "tiny-files-delta": as_delta("tiny-files"),
    "dense-csv": text,
    "daily": daily("dense"),
    "daily-claims": daily("claims"),
    "dense-x10": tenfold("dense"),
    "dense-arrow-x10": tenfold("dense-arrow"),
}


def make_all(work: Path, names: Container[str] = LAYOUTS) -> None:
    """Writes whichever of WORK/NAME/train are not there yet."""
    for name, make in LAYOUTS.items():
        if name in names and not (work / name).exists():
            print(f"writing {name}", file=sys.stderr)
            unfinished = work / "unfinished"
            shutil.rmtree(unfinished, ignore_errors=True)
            (unfinished / "train").mkdir(parents=True)
            make(work, unfinished)
            unfinished.rename(work / name)
