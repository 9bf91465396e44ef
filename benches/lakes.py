"""CSV, partition pruning, many small files and Delta tables."""

import sys

from bench import Bench, costs, table
from measure import in_turn

LIMIT_MIB = 1024


def lakes(bench: Bench, with_peers: bool) -> None:
    daily = [*bench.train("daily", "--threads 2"), "--where"]
    commands = {
        "`dense` as CSV": bench.train("dense-csv", "--threads 2"),
        "30 partitions": [*daily, "day < '2026-01-31'"],
        "One of them, by `--where`": [*daily, "day = '2026-01-17'"],
        "20,000 files": bench.train("tiny-files", "--threads 2"),
    }
    runs = in_turn(commands, min(bench.rounds, 3))
    if any(run.peak_mib > LIMIT_MIB for run in runs.values()):
        sys.exit("a run went over its memory limit")
    test, model = bench.work / "dense/test.parquet", bench.model("dense-csv", "--threads 2")
    losses = {"`dense` as CSV": f"{bench.ask('evaluate', test, '--model', model)['loss']:,.0f}"}
    rows = [
        [
            name,
            f"{run.printed['rows_used']:,}",
            f"{run.printed['files_read']:,}",
            *costs(run),
            losses.get(name, ""),
        ]
        for name, run in runs.items()
    ]
    if with_peers:
        peer = bench.peer("pandas-csv", "dense-csv")
        name = "The same by pandas and scikit-learn"
        rows.insert(1, [name, *rows[0][1:3], *costs(peer), f"{peer.printed['test_loss']:,.0f}"])
    heads = ["Input", "Rows", "Files read", "Time", "Peak memory", "Test loss"]
    table("Default fits on lakes", heads, rows)


def tables(bench: Bench) -> None:
    rows = []
    for name, layout, rounds in [
        ("`dense`", "dense", bench.rounds),
        ("20,000 files", "tiny-files", 3),
    ]:
        commands = {it: bench.train(it, "--threads 2") for it in [layout, f"{layout}-delta"]}
        loose, delta = in_turn(commands, rounds).values()
        if delta.peak_mib > LIMIT_MIB:
            sys.exit("a run went over its memory limit")
        rows.append([name, *costs(loose), *costs(delta), f"{delta.seconds / loose.seconds:.2f}"])
    heads = ["Input", "Loose files", "Peak memory", "As a table", "Peak memory", "Ratio of times"]
    table("Default fits on Delta tables", heads, rows)
