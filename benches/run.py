"""Make the workloads, time streamfit beside its peers, and print the
tables of docs/performance.md.

    python benches/run.py WORK_DIR [--program PATH] [--rounds N] [--no-peers]
        [--only speed,glm,wide,lakes,tables,retraining,checkpoints,memory]

WORK_DIR takes about 21 GB, and is reused by later runs. Needs GNU time, the packages in
requirements.txt, and 12 GiB of memory for glum.
"""

import json
import resource
import subprocess
import sys
from collections.abc import Callable

from bench import Bench, costs, parser, table
from lakes import lakes, tables
from layouts import make_all
from measure import Command, in_turn
from optimum import Optimum
from retraining import retraining

PEERS = {
    "NumPy streamed normal equations": ("numpy-gram", "dense"),
    "scikit-learn SGD, one epoch": ("sklearn-sgd", "dense"),
    "Vowpal Wabbit, one pass from its cache": ("vw", "dense"),
    "glum": ("glum", "dense"),
    "scikit-learn SGD, one epoch, on `sorted`": ("sklearn-sgd", "sorted"),
}
WIDE_PEERS = {
    "clicks": {"Vowpal Wabbit, one pass from its cache": "vw"},
    "embed": {"scikit-learn SGD, one epoch": "sklearn-sgd", "glum": "glum"},
}


def speed(bench: Bench, with_peers: bool) -> None:
    ours = {
        "`dense`, `--epochs 1`": ("dense", "--threads 2 --epochs 1"),
        "`dense`, `--epochs 1`, one thread": ("dense", "--threads 1 --epochs 1"),
        "`dense` as one file, `--epochs 1`": ("one-file", "--threads 2 --epochs 1"),
        "`dense` as one file, `--epochs 1`, one thread": ("one-file", "--threads 1 --epochs 1"),
        "`dense` as Arrow, `--epochs 1`": ("dense-arrow", "--threads 2 --epochs 1"),
        "`dense`, default": ("dense", "--threads 2"),
        "`dense`, `newton`": ("dense", "--threads 2 --solver newton"),
        "`sorted`, default": ("sorted", "--threads 2"),
    }
    commands = {name: bench.train(*run) for name, run in ours.items()}
    runs = in_turn(commands, bench.rounds)
    peers = {name: bench.peer(*peer) for name, peer in PEERS.items() if with_peers}

    optimum, test = Optimum.of(bench.work / "dense"), bench.work / "dense/test.parquet"
    rows = []
    for name, (layout, flags) in ours.items():
        model = bench.model(layout, flags)
        coef = [each["estimate"] for each in bench.ask("summary", model)["coefficients"]]
        accuracy = [
            f"{bench.ask('evaluate', test, '--model', model)['loss']:,.0f}",
            f"{optimum.excess_loss(coef):.0e}",
            f"{optimum.largest_error(coef):.3f}",
        ]
        rows.append([name, *costs(runs[name]), str(runs[name].printed["epochs"]), *accuracy])
    heads = ["Time", "Peak memory", "Epochs", "Test loss", "Excess loss", "Largest error"]
    table("streamfit", ["Run", *heads], rows)
    rows = [[name, *costs(run), f"{run.printed['test_loss']:,.0f}"] for name, run in peers.items()]
    table("The peers", ["Program", "Time", "Peak memory", "Test loss"], rows)

    times = (runs[name].seconds for name in ours)
    epoch, alone, single, single_alone, arrow, default, newton, _ = times
    ratios = {
        "One thread, to two": alone / epoch,
        "One thread, to two, on one file": single_alone / single,
        "An epoch from Parquet, to one from Arrow": epoch / arrow,
    }
    for name, run in peers.items():
        if PEERS[name] in [("sklearn-sgd", "dense"), ("vw", "dense")]:
            ratios[f"{name}, to one epoch"] = run.seconds / epoch
        elif PEERS[name][1] == "dense":
            ratios[f"{name}, to the default run"] = run.seconds / default
            ratios[f"{name}, to `newton`"] = run.seconds / newton
    table("Ratios", ["Times", "Ratio"], [[name, f"{it:.2f}"] for name, it in ratios.items()])


def glm(bench: Bench, with_peers: bool) -> None:
    common = "--threads 2 --family poisson --exposure exposure --memory-limit 256MiB"
    ours = {"Default": common, "`newton`": f"{common} --solver newton"}
    runs = in_turn({name: bench.train("claims", it) for name, it in ours.items()}, bench.rounds)
    for name, flags in ours.items():
        test, model = bench.work / "claims/test.parquet", bench.model("claims", flags)
        runs[name].printed["test_loss"] = bench.ask("evaluate", test, "--model", model)["loss"]
    if with_peers:
        runs["glum"] = bench.peer("glum", "claims")
    rows = [
        [
            name,
            *costs(run),
            str(run.printed.get("epochs", "")),
            f"{run.printed['test_loss']:.7f}",
            f"{runs['glum'].seconds / run.seconds:.1f}" if with_peers else "",
        ]
        for name, run in runs.items()
    ]
    heads = ["Run", "Time", "Peak memory", "Epochs", "Test loss", "glum's time, to this"]
    table("Poisson, on `claims`, in 256 MiB", heads, rows)


def wide(bench: Bench, workload: str, with_peers: bool) -> None:
    common = "--threads 2 --family binomial --memory-limit 512MiB"
    ours = {"`--epochs 1`": f"{common} --epochs 1", "Default": common}
    data = bench.work / workload
    commands = {name: bench.train(workload, flags) for name, flags in ours.items()}
    model, scores = bench.model(workload, common), bench.work / "scores.arrow"
    predict: Command = ["predict", data / "train", "--model", model, "--output", scores, "--json"]
    commands["`predict`, on the training rows"] = [bench.program, *predict, "--quiet"]
    runs = in_turn(commands, min(bench.rounds, 5))
    for name, flags in ours.items():
        scored = bench.ask(
            "evaluate", data / "test.parquet", "--model", bench.model(workload, flags)
        )
        runs[name].printed["test_loss"] = scored["log_loss"]
    for name, peer in WIDE_PEERS[workload].items() if with_peers else []:
        runs[name] = bench.peer(peer, workload)
    rows = [
        [
            name,
            *costs(run),
            str(run.printed.get("epochs", "")),
            f"{run.printed['test_loss']:.6f}" if "test_loss" in run.printed else "",
            *[f"{run.seconds / runs[base].seconds:.2f}" for base in ours],
        ]
        for name, run in runs.items()
    ]
    heads = ["Time", "Peak memory", "Epochs", "Test log loss", "To one epoch", "To the default run"]
    table(f"Logistic, on `{workload}`, in 512 MiB", ["Run", *heads], rows)


def checkpoints(bench: Bench) -> None:
    """The cost of taking checkpoints, and of resuming late in an epoch."""
    saved, used = bench.work / "saved.checkpoint", bench.work / "used.checkpoint"
    for old in bench.work.glob("*.checkpoint*"):
        old.unlink()
    epoch = bench.train("dense", "--threads 2 --epochs 1")
    rows = 0
    while rows < 9_000_000:
        # With no time at all, a run merges one chunk.
        limit = "100ms" if rows < 7_000_000 else "0s"
        stint = [*map(str, epoch), f"--checkpoint={saved}", f"--max-time={limit}"]
        stopped = subprocess.run(stint, check=False, stdout=subprocess.PIPE)
        if stopped.returncode != 75:
            sys.exit("the run did not stop with a checkpoint")
        rows = json.loads(stopped.stdout)["rows_read"]
    restore: Command = ["sh", "-c", 'cp "$1" "$2" && shift 2 && exec "$@"', "sh", saved, used]

    five = "--threads 2 --tolerance 0 --epochs 5"
    runs = in_turn(
        {
            "Five epochs, no checkpoints": bench.train("dense", f"{five} --no-checkpoint"),
            "Five epochs, one a second": bench.train("dense", f"{five} --checkpoint-every 1s"),
            "One epoch": epoch,
            "One epoch, one after every chunk": [*epoch, "--checkpoint-every=0s"],
            f"Resuming at {rows / 1e7:.0%} of an epoch": [*restore, *epoch, "--checkpoint", used],
        },
        bench.rounds,
    )
    none, each_second, whole, always, resumed = runs.values()
    if not resumed.printed["resumed"]:
        sys.exit("the checkpoint was not resumed")
    pairs = [(none, none), (each_second, none), (whole, whole), (always, whole), (resumed, whole)]
    lines = [
        [name, f"{run.seconds:.2f} s", f"{run.seconds / base.seconds:.3f}"]
        for name, (run, base) in zip(runs, pairs)
    ]
    table("Checkpoints, on `dense`", ["Run", "Time", "To the plain run"], lines)


def memory(bench: Bench) -> None:
    layouts = {
        "`dense`": "dense",
        "`dense`, ten times the rows": "dense-x10",
        "`dense` as Arrow": "dense-arrow",
        "`dense` as Arrow, ten times the rows": "dense-arrow-x10",
        "One row group of 500 MB": "one-row-group",
        "One Arrow record batch of 500 MB": "one-record-batch",
        "2,000 files of 100-row groups": "small-files",
    }
    flags = "--threads 2 --epochs 1 --memory-limit 256MiB"
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    runs = in_turn({name: bench.train(layout, flags) for name, layout in layouts.items()}, 3)
    rows = [[name, f"{run.printed['rows_used']:,}", *costs(run)] for name, run in runs.items()]
    table("One epoch in 256 MiB and 64 open files", ["Input", "Rows", "Time", "Peak memory"], rows)
    if any(run.peak_mib > 256 for run in runs.values()):
        sys.exit("a run went over its memory limit")


def both_wide(bench: Bench, with_peers: bool) -> None:
    for workload in WIDE_PEERS:
        wide(bench, workload, with_peers)


# Each part of the benchmark, after the layouts that it needs.
PARTS: dict[str, tuple[str, Callable[[Bench, bool], None]]] = {
    "speed": ("dense dense-arrow one-file sorted", speed),
    "glm": ("claims", glm),
    "wide": ("clicks embed", both_wide),
    "lakes": ("dense dense-csv daily tiny-files", lakes),
    "tables": ("dense dense-delta tiny-files tiny-files-delta", lambda it, _: tables(it)),
    "retraining": ("dense claims daily daily-claims", lambda it, _: retraining(it)),
    "checkpoints": ("dense", lambda it, _: checkpoints(it)),
    "memory": (
        "dense dense-arrow dense-x10 dense-arrow-x10 one-row-group one-record-batch small-files",
        lambda it, _: memory(it),
    ),
}


def main() -> None:
    arguments = parser(__doc__, rounds=9)
    arguments.add_argument("--only", default=",".join(PARTS))
    args = arguments.parse_args()

    bench = Bench.of(args)
    for name in args.only.split(","):
        layouts, run = PARTS[name]
        make_all(bench.work, layouts.split())
        run(bench, args.with_peers)


if __name__ == "__main__":
    main()
