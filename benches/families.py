"""Time the multinomial beside scikit-learn, and 1,000 groups beside one fit.

    python benches/families.py WORK_DIR [--program PATH] [--rounds N] [--no-peers]

scikit-learn takes minutes, and 5 GiB.
"""

import layouts
import numpy as np
import pyarrow.parquet as pq
from bench import Bench, costs, parser, table
from measure import in_turn


def classes(bench: Bench, with_peers: bool) -> None:
    flags = "--threads 2 --family multinomial --memory-limit 256MiB"
    runs = in_turn({"Default": bench.train("classes", flags)}, bench.rounds)
    test, model = bench.work / "classes/test.parquet", bench.model("classes", flags)
    runs["Default"].printed["test_loss"] = bench.ask("evaluate", test, "--model", model)["log_loss"]
    if with_peers:
        runs["scikit-learn"] = bench.peer("sklearn-multinomial", "classes")
    rows = [
        [
            name,
            *costs(run),
            f"{run.printed['test_loss']:.7f}",
            f"{run.seconds / runs['Default'].seconds:.1f}",
        ]
        for name, run in runs.items()
    ]
    heads = ["Run", "Time", "Peak memory", "Test log loss", "To the default"]
    table("Multinomial, on `classes`, in 256 MiB", heads, rows)


def groups(bench: Bench) -> None:
    ours = {"One fit": "--threads 2 --exclude store", "`--by store`": "--threads 2 --by store"}
    runs = in_turn({name: bench.train("stores", it) for name, it in ours.items()}, bench.rounds)
    rows = [
        [name, *costs(run), f"{run.seconds / runs['One fit'].seconds:.2f}"]
        for name, run in runs.items()
    ]
    table("1,000 groups, on `stores`", ["Run", "Time", "Peak memory", "To one fit"], rows)

    summary = bench.ask("summary", bench.model("stores", ours["`--by store`"]))
    found = np.array([it["estimate"] for it in summary["coefficients"] if it["group"] is not None])
    frame, exact = pq.read_table(bench.work / "stores/train").to_pandas(), []
    for _, own in frame.groupby("store"):
        x = np.c_[np.ones(len(own)), own.drop(columns=["store", "y"])]
        exact += list(np.linalg.lstsq(x, own["y"])[0])
    print(
        f"\nThe largest relative difference from a loop of fits is {max(abs(found / exact - 1)):.0e}."
    )


def main() -> None:
    args = parser(__doc__, rounds=5).parse_args()
    bench = Bench.of(args)
    layouts.make_all(bench.work, ["classes", "stores"])
    groups(bench)
    classes(bench, args.with_peers)


if __name__ == "__main__":
    main()
