"""Time absorbed effects and clustered errors beside fixest and pyfixest.

    python benches/effects.py WORK_DIR GRAVITY.parquet [--program PATH] [--rounds N] [--no-peers]

The peers take minutes, and 6 GiB. fixest needs Rscript, with the packages that peers.R names.
"""

from pathlib import Path

import layouts
from bench import Bench, costs, parser, table
from measure import ROOT, Command, Measured, in_turn, once

PANEL = "y ~ " + " + ".join(f"x{at}" for at in range(10)) + " | worker + firm + year"
GRAVITY = "trade ~ rta | exporter^year + importer^year + pair_id"


def ours(bench: Bench, data: Path, formula: str, flags: str) -> Measured:
    model = bench.work / "effects.json"
    command: Command = [bench.program, "train", data, "--model", model]
    command += ["--formula", formula, *f"--threads 2 --json --quiet {flags}".split()]
    rounds = 1 if "x10" in str(data) else bench.rounds
    run = in_turn({"": command}, rounds, lambda: model.unlink(missing_ok=True))[""]
    coefficients = bench.ask("summary", model)["coefficients"]
    for field in ("estimate", "std_error"):
        run.printed[field] = {it["name"]: it[field] for it in coefficients}
    return run


def rows(name: str, own: Measured, peers: dict[str, Measured]) -> list[list[str]]:
    def gap(peer: Measured) -> float:
        estimates, errors = own.printed["estimate"], own.printed["std_error"]
        return float(
            max(abs(it - estimates[of]) / errors[of] for of, it in peer.printed["estimate"].items())
        )

    return [[name, "streamfit", *costs(own), "1.0", ""]] + [
        ["", peer, *costs(run), f"{run.seconds / own.seconds:.1f}", f"{gap(run):.0e}"]
        for peer, run in peers.items()
    ]


def main() -> None:
    arguments = parser(__doc__, rounds=3)
    arguments.add_argument("gravity", type=Path)
    args = arguments.parse_args()

    bench = Bench.of(args)
    work, found = bench.work, []
    layouts.make_all(work, ["panel", "chain", "panel-x10"])
    for name, limit in [("panel", "512MiB"), ("chain", "512MiB"), ("panel-x10", "2GiB")]:
        own = ours(bench, work / name / "train", PANEL, f"--cluster firm --memory-limit {limit}")
        peers = {}
        if name != "panel-x10" and args.with_peers:
            peers["fixest"] = bench.peer_in_r("fixest", name)
            peers["pyfixest"] = bench.peer("pyfixest", name)
        found += rows(f"`{name}`, in {limit}", own, peers)
    own, peers = ours(bench, args.gravity, GRAVITY, "--family poisson --cluster pair_id"), {}
    if args.with_peers:
        run = once(["Rscript", ROOT / "benches/peers.R", "gravity", args.gravity])
        peers["fixest"] = Measured(run.printed["seconds"], run.peak_mib, run.printed)
    heads = ["Data", "Program", "Time", "Peak memory", "To ours", "Gap, in standard errors"]
    table("Absorbed effects, with clustered errors", heads, found + rows("gravity", own, peers))


if __name__ == "__main__":
    main()
