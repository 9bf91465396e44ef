"""Time a cross-validated lasso beside glum, and six splines beside mgcv's bam.

    python benches/choice.py WORK_DIR [--program PATH] [--rounds N] [--no-peers]

The peers take minutes. bam needs Rscript, with the packages that peers.R names.
"""

import layouts
from bench import Bench, costs, parser, table
from measure import Command, Measured, in_turn

POISSON = "--threads 2 --family poisson --exposure exposure --memory-limit 256MiB"


def show(title: str, runs: dict[str, Measured], loss: str) -> None:
    ours = next(iter(runs.values())).seconds
    rows = [
        [name, *costs(run), f"{run.printed[loss]:.7f}", f"{run.seconds / ours:.1f}"]
        for name, run in runs.items()
    ]
    heads = ["Run", "Time", "Peak memory", loss.replace("_", " ").capitalize(), "To ours"]
    table(title, heads, rows)


def lasso(bench: Bench, with_peers: bool) -> None:
    flags = f"{POISSON} --l1 auto"
    runs = in_turn({"`--l1 auto`": bench.train("claims", flags)}, bench.rounds)
    test, model = bench.work / "claims/test.parquet", bench.model("claims", flags)
    runs["`--l1 auto`"].printed["test_loss"] = bench.ask("evaluate", test, "--model", model)["loss"]
    if with_peers:
        runs["glum, 5 folds of 20 strengths"] = bench.peer("glum-cv", "claims")
    show("A cross-validated lasso, on `claims`, in 256 MiB", runs, "test_loss")


def splines(bench: Bench, with_peers: bool) -> None:
    terms = [f"s(x{at})" for at in range(6)] + [f"c{at}" for at in range(8)]
    command: Command = [bench.program, "train", bench.work / "claims/train"]
    command += ["--model", bench.work / "splines.json", "--formula", "y ~ " + " + ".join(terms)]
    runs = in_turn({"`s()`": [*command, *f"{POISSON} --json --quiet".split()]}, bench.rounds)
    if with_peers:
        runs["mgcv's `bam`"] = bench.peer_in_r("bam", "claims")
    show("Six splines, on `claims`, in 256 MiB", runs, "train_loss")


def main() -> None:
    args = parser(__doc__, rounds=5).parse_args()
    bench = Bench.of(args)
    layouts.make_all(bench.work, ["claims"])
    lasso(bench, args.with_peers)
    splines(bench, args.with_peers)


if __name__ == "__main__":
    main()
