"""Timing whole processes, and building the programs that are timed."""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
Command = list[str | int | Path]


@dataclass
class Measured:
    seconds: float
    peak_mib: float
    printed: dict[str, Any]


def build() -> Path:
    """Returns the release build of the command."""
    command = ["cargo", "build", "--release", "--message-format=json", "--bin", "streamfit"]
    lines = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    built = map(json.loads, lines.splitlines())
    return next(Path(it["executable"]) for it in built if it.get("executable"))


def warm(command: Command) -> None:
    """Reads the files that it names, since some machines drop cached pages that lie idle."""
    for path in (it for it in command if isinstance(it, Path)):
        for file in filter(Path.is_file, [path, *path.rglob("*")]):
            shutil.copyfile(file, os.devnull)


def once(command: Command) -> Measured:
    """GNU time reads the peak, since a direct child would be charged with this process's."""
    warm(command)
    with tempfile.NamedTemporaryFile("r") as peak:
        timed = ["time", "--format=%M", f"--output={peak.name}", *map(str, command)]
        start = time.perf_counter()
        output = subprocess.run(timed, check=True, stdout=subprocess.PIPE).stdout
        seconds = time.perf_counter() - start
        return Measured(seconds, int(peak.read()) / 1024, json.loads(output or "{}"))


def in_turn(
    commands: dict[str, Command], rounds: int, prepare: Callable[[], None] = lambda: None
) -> dict[str, Measured]:
    """Median time and highest peak of each. They take turns, so that drift is shared out.

    The first round is not counted. `prepare` comes before each round.
    """
    runs = []
    for _ in range(rounds + 1):
        prepare()
        runs.append({name: once(command) for name, command in commands.items()})
    return {
        name: Measured(
            statistics.median(run[name].seconds for run in runs[1:]),
            max(run[name].peak_mib for run in runs),
            runs[-1][name].printed,
        )
        for name in commands
    }
