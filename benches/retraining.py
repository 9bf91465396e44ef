"""A night's run with the cache, and a warm start."""

import shutil
import sys

from bench import Bench, costs, table
from measure import Command, in_turn, once


def retraining(bench: Bench) -> None:
    cache, primed = bench.work / "cache", bench.work / "primed-cache"
    shutil.rmtree(primed, ignore_errors=True)
    newton = bench.train("daily", "--threads 2 --solver newton")
    last_night: Command = ["--where", "day <= '2026-01-30'"]
    tonight: Command = [*newton, "--where", "day > '2026-01-01'"]
    once([*newton, *last_night, "--cache", primed])

    def restore() -> None:
        shutil.rmtree(cache, ignore_errors=True)
        shutil.copytree(primed, cache)

    poisson = "--threads 2 --family poisson --exposure exposure"
    sgd, old = bench.train("daily-claims", poisson), bench.work / "last-night.json"
    once([*sgd, *last_night])
    shutil.copy(bench.model("daily-claims", poisson), old)
    commands = {
        "`dense`, `newton`, from scratch": tonight,
        "`dense`, `newton`, `--cache`": [*tonight, "--cache", cache],
        "`claims`, `sgd`, cold": sgd,
        "`claims`, `sgd`, `--warm-start`": [*sgd, "--warm-start", old],
    }
    runs = in_turn(commands, bench.rounds, restore)
    scratch, cached, cold, _ = runs.values()
    if cached.printed["files_read"] != 1:
        sys.exit("the cache was not used")
    rows = [
        [
            name,
            *costs(run),
            *[str(run.printed[it]) for it in ["files_read", "epochs"]],
            f"{base.seconds / run.seconds:.1f}",
        ]
        for (name, run), base in zip(runs.items(), [scratch, scratch, cold, cold])
    ]
    heads = ["Run", "Time", "Peak memory", "Files read", "Epochs", "Times as fast"]
    table("After one new day", heads, rows)
    checks(bench)


def checks(bench: Bench) -> None:
    """`--max-loss` alone turns on the checks of the data, and adds no other work."""
    cache, primed = bench.work / "cache", bench.work / "primed-cache"
    night = bench.train("daily", "--threads 2 --solver newton")
    night += ["--where", "day < '2026-01-31'", "--validate-where", "day = '2026-01-31'"]
    commands: dict[str, Command] = {}
    for name, flags in {"Without the checks": [], "With them": ["--max-loss", "1e9"]}.items():
        commands[name] = [*night, "--cache", cache / name, *flags]
    shutil.rmtree(primed, ignore_errors=True)
    once(
        [
            *bench.train("daily", "--solver newton"),
            "--where",
            "day < '2026-01-30'",
            "--cache",
            primed,
        ]
    )

    def restore() -> None:
        shutil.rmtree(cache, ignore_errors=True)
        for name in commands:
            shutil.copytree(primed, cache / name)

    runs = in_turn(commands, 5 * bench.rounds, restore)
    plain = runs["Without the checks"].seconds
    rows = [
        [name, f"{1000 * it.seconds:.1f} ms", f"{it.seconds / plain:.3f}"]
        for name, it in runs.items()
    ]
    table("A cached night of `dense`, with a validation day", ["Run", "Time", "Ratio"], rows)
