"""Draw docs/images/performance.svg from the graphical lasso's tables in docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
COLOURS = "#1f5fa8", "#7fa6d1"


def tables():
    """For each table with a column for glassoFast, the case, the ratio and whether that is a lower bound."""
    for table in re.findall(
        r"^\| Data, `lam` .*glassoFast.*\n(?:\|.*\n)+", (DOCS / "performance.md").read_text(), re.M
    ):
        header, _, *rows = ([cell.strip() for cell in line.split("|")] for line in table.splitlines())
        cells = [(row[1], row[header.index("Ratio")]) for row in rows if "**" not in row[1]]
        yield [(case, float(ratio.split()[-1].replace(",", "")), "least" in ratio) for case, ratio in cells]


def main():
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "cse", "font.size": 8}
    figure, ax = plt.subplots(figsize=(6.5, 7), layout="constrained")
    for rows, colour, label in zip(tables(), COLOURS, ("tuned on", "other inputs")):
        cases, ratios, bounded = zip(*rows)
        bars = ax.barh(cases, [ratio - 1 for ratio in ratios], left=1, color=colour, label=label)
        ax.bar_label(bars, [f"{'≥ ' * b}{r:,g}" for r, b in zip(ratios, bounded)], padding=2)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set(xscale="log", xlim=(0.1, 1e4), xlabel="glassoFast's time divided by cse's, at equal accuracy")
    ax.margins(y=0.01)
    ax.invert_yaxis()
    ax.legend(frameon=False)
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "images/performance.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
