"""Draw docs/performance.png from the tables of docs/performance.md.

python benches/chart.py
"""

from matplotlib.figure import Figure
from measure import ROOT

DENSE, PEERS = "streamfit", "The peers"
CLAIMS, SPARK = "Poisson, on `claims`, in 256 MiB", "Poisson, on `claims`, on Spark"
CLICKS, EMBED = "Logistic, on `clicks`, in 512 MiB", "Logistic, on `embed`, in 512 MiB"
VOWPAL = "Vowpal Wabbit, one pass from its cache"
# Each bar's table and row.
PANELS = {
    "dense, one epoch": {
        "streamfit": (DENSE, "`dense`, `--epochs 1`"),
        "Vowpal Wabbit": (PEERS, VOWPAL),
        "scikit-learn": (PEERS, "scikit-learn SGD, one epoch"),
    },
    "dense, exact": {
        "streamfit": (DENSE, "`dense`, `newton`"),
        "NumPy": (PEERS, "NumPy streamed normal equations"),
        "glum": (PEERS, "glum"),
    },
    "claims, Poisson": {"streamfit": (CLAIMS, "Default"), "glum": (CLAIMS, "glum")},
    "claims, on Spark": {
        "streamfit": (SPARK, "`streamfit.spark.train`"),
        "Spark ML, cached": (SPARK, "The same, with the encoded rows cached"),
        "Spark ML": (SPARK, "Spark ML, with its encoding stages"),
    },
    "clicks, one epoch": {"streamfit": (CLICKS, "`--epochs 1`"), "Vowpal Wabbit": (CLICKS, VOWPAL)},
    "embed, converged": {"streamfit": (EMBED, "Default"), "glum": (EMBED, "glum")},
}


def seconds(page: str, title: str, row: str) -> float:
    table = page.split(f"### {title}\n")[1]
    return float(table.split(f"\n| {row} | ")[1].split(" s |")[0])


def main() -> None:
    page = (ROOT / "docs/performance.md").read_text()
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    figure.suptitle("Seconds from files to a model, on two cores. Each panel has its own scale.")
    for axes, (title, bars) in zip(figure.subplots(3, 2).flat, PANELS.items()):
        times = [seconds(page, *place) for place in bars.values()]
        colours = ["#1565c0" if name == "streamfit" else "#b0b7bf" for name in bars]
        axes.bar_label(axes.barh(list(bars), times, color=colours), fmt="%.1f", padding=3)
        axes.set(xticks=[], xlim=(0, 1.15 * max(times)), ylim=(2.6, -0.6))
        axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.savefig(ROOT / "docs/performance.png", dpi=110)


if __name__ == "__main__":
    main()
