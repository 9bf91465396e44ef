"""What every part of the benchmark uses: its commands, and its tables."""

import argparse
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measure import ROOT, Command, Measured, build, once


def parser(description: str | None, rounds: int) -> argparse.ArgumentParser:
    """Returns a parser of the arguments that every benchmark takes."""
    made = argparse.ArgumentParser(description=description)
    made.add_argument("work", type=Path, help="the folder of the workloads")
    made.add_argument("--program", type=Path, help="a build to time, in place of this checkout's")
    made.add_argument("--rounds", type=int, default=rounds)
    made.add_argument("--no-peers", dest="with_peers", action="store_false")
    return made


@dataclass
class Bench:
    work: Path
    program: Path
    rounds: int

    @classmethod
    def of(cls, args: argparse.Namespace) -> "Bench":
        program = args.program or build()
        return cls(args.work.resolve(), program, args.rounds)

    def model(self, layout: str, flags: str) -> Path:
        return self.work / f"{layout}{flags.replace(' ', '')}.json"

    def train(self, layout: str, flags: str) -> Command:
        inputs: Command = [self.work / layout / "train", "--model", self.model(layout, flags)]
        options = f"--target y --json --quiet {flags}".split()
        return [self.program, "train", *inputs, *options]

    def ask(self, *arguments: str | Path) -> Any:
        command: list[str | Path] = [self.program, *arguments, "--json", "--quiet"]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    def peer(self, name: str, workload: str) -> Measured:
        """As the peer times itself: without Python's imports, its conversions or its scoring."""
        script = ROOT / "benches/peers.py"
        printed = once([sys.executable, script, name, workload, self.work / workload]).printed
        return Measured(printed["seconds"], printed.get("peak_mib", 0), printed)

    def peer_in_r(self, name: str, workload: str) -> Measured:
        """As the peer times itself, which is without reading the files."""
        run = once(["Rscript", ROOT / "benches/peers.R", name, self.work / workload])
        return Measured(run.printed["seconds"], run.peak_mib, run.printed)


def table(title: str, heads: list[str], rows: list[list[str]]) -> None:
    print(f"\n### {title}\n")
    for row in [heads, ["---"] * len(heads), *rows]:
        print(f"| {' | '.join(row)} |", flush=True)


def costs(run: Measured) -> list[str]:
    return [f"{run.seconds:.2f} s", f"{run.peak_mib:,.0f} MiB" if run.peak_mib else ""]
