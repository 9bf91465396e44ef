"""`clicks` as five days: five updates against a refit, and against Vowpal Wabbit's continued training.

python benches/updates.py WORK_DIR [--program PATH] [--rounds N] [--no-peers]

WORK_DIR is that of run.py, or any folder in which workloads.py has written `clicks`.
"""

import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from bench import Bench, costs, parser, table
from measure import Command, in_turn, once
from peers import vw_run, vw_text

FLAGS = ["--target", "y", "--family", "binomial", "--threads", "2", "--json", "--quiet"]


def continued_vw(days: list[Path], test: Path, work: Path) -> float:
    """Returns the test log loss after one pass over each day, each from the last day's model."""
    text, model, scores = work / "day.txt", work / "day.vw", work / "scores.txt"
    for day in days:
        vw_text([day], text, "binomial")
        start = ["-b", 22] if day == days[0] else ["-i", model]
        vw_run(*start, "--loss_function", "logistic", "-d", text, "-f", model)
    vw_text([test], text, "binomial")
    vw_run("-t", "-i", model, "-d", text, "-p", scores)
    eta, y = np.loadtxt(scores), pq.read_table(test)["y"].to_numpy()
    return float(np.mean(np.logaddexp(0, eta) - y * eta))


def updates(bench: Bench, with_peers: bool) -> None:
    data, work = bench.work / "clicks", bench.work / "updates"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    days, test = sorted((data / "train").iterdir()), data / "test.parquet"
    train: Command = [bench.program, "train", *FLAGS]
    live, last, cold = work / "live.json", work / "last.json", work / "cold.json"

    def restore() -> None:
        for model in [live, cold]:
            model.unlink(missing_ok=True)
        if last.exists():
            shutil.copy(last, live)

    def loss(model: Path) -> str:
        return f"{bench.ask('evaluate', test, '--model', model)['log_loss']:.6f}"

    rows = []
    for number, day in enumerate(days, 1):
        commands: dict[str, Command] = {
            "update": [*train, day, "--model", live, "--update", live],
            "cold": [*train, day, "--model", cold],
        }
        update, alone = in_turn(commands, bench.rounds, restore).values()
        shutil.copy(live, last)
        ratio = f"{update.seconds / alone.seconds:.2f}"
        rows.append([f"Update {number}", *costs(update), ratio, loss(live)])
    refit = once([*train, *days, "--model", cold])
    rows.append(["A refit to all five days", *costs(refit), "", loss(cold)])
    if with_peers:
        of_peer = continued_vw(days, test, work)
        rows.append(["Vowpal Wabbit, continued", "", "", "", f"{of_peer:.6f}"])
    heads = ["Run", "Time", "Peak memory", "To a cold fit of that day", "Test log loss"]
    table("`clicks` as five days", heads, rows)


if __name__ == "__main__":
    args = parser(__doc__, rounds=3).parse_args()
    updates(Bench.of(args), args.with_peers)
