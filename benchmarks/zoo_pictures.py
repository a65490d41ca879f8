"""python -m benchmarks.zoo_pictures draws each outcome in docs/verdicts.md from a real run."""

from pathlib import Path

import numpy as np

import gdbench

FOLDER = Path(__file__).parents[1] / "docs" / "outcomes"
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 240, 110, 46, 10, 10, 20
LINE = {"dataset": "noisy_line", "scale": "standard"}
DIGITS = {"dataset": "digits", "model": "mlp", "model.activation": "relu", "scale": "standard"}
# The settings of each picture, by the outcome or the instability that it shows.
RUNS = {
    "converged": LINE | {"lr": 0.05, "iterations": 100},
    "slow": LINE | {"lr": 0.01, "iterations": 100},
    "plateau": LINE | {"optimizer": "sgd", "lr": 0.02, "iterations": 1000},
    "oscillating": {"dataset": "breast_cancer", "lr": 1e-3, "iterations": 100},
    "relapsed": {"dataset": "noisy_line", "optimizer": "adam", "lr": 0.1, "iterations": 12_000},
    "collapsed": DIGITS | {"scale": "none", "optimizer": "momentum", "lr": 1, "iterations": 100},
    "diverging": LINE | {"lr": 1.02, "iterations": 100},
    "non_finite": LINE | {"lr": 30, "iterations": 100},
    "overshoot": {"dataset": "diabetes", "optimizer": "adam", "lr": 1000, "iterations": 500},
}


def heights(name, settings):
    """The steps of a run, and its loss there: above the optimum, if it has one."""
    (row,) = gdbench.sweep(**settings).to_dict("records")
    assert name in (row["outcome"], row["unstable_because"]), (name, row["outcome"])
    # A run of each length shows more steps than the stored curve has.
    steps = np.unique(np.linspace(1, settings["iterations"], 200).astype(int))
    table = gdbench.sweep(**settings | {"iterations": steps}).sort_values("iterations")
    losses = np.append(row["start_loss"], table.final_loss) - np.nan_to_num(row["optimum_loss"])
    return np.append(0, steps), np.maximum(losses, 1e-12)


def picture(name, steps, losses):
    """An SVG of the losses on a log scale, with a dashed line at the start's."""
    finite = np.isfinite(losses)
    logs = np.log10(losses[finite])
    low, high = np.floor(logs.min()), np.ceil(logs.max())
    is_stable = name in ("converged", "slow", "plateau")
    if is_stable:
        low = -7  # the same scale for all three
    x = LEFT + (WIDTH - LEFT - RIGHT) * steps[finite] / steps[-1]
    y = TOP + (HEIGHT - TOP - BOTTOM) * (high - logs) / (high - low)
    points = " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x, y, strict=True))
    right, bottom = WIDTH - RIGHT, HEIGHT - BOTTOM
    colour = "#1f6fb2" if is_stable else "#c8452c"
    ending = "" if finite.all() else f'<text x="{x[-1] + 22:.0f}" y="{y[-1] + 8:.0f}">inf</text>'
    return f"""\
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" role="img">
<title>The loss of a run that shows "{name}"</title>
<rect width="{WIDTH}" height="{HEIGHT}" rx="4" fill="#fff"/>
<g fill="none" stroke="#999">
<path d="M{LEFT} {TOP}V{bottom}H{right}"/>
<path d="M{LEFT} {y[0]:.1f}H{right}" stroke-dasharray="2 3"/>
<polyline points="{points}" stroke="{colour}" stroke-width="1.5" stroke-linejoin="round"/>
</g>
<g font-family="sans-serif" font-size="11" fill="#555" text-anchor="end">
<text x="{LEFT - 4}" y="{TOP + 4}">1e{high:.0f}</text>
<text x="{LEFT - 4}" y="{bottom + 2}">1e{low:.0f}</text>
<text x="{right}" y="{HEIGHT - 6}">{steps[-1]:,} steps</text>{ending}
</g>
</svg>
"""


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, settings in RUNS.items():
        (FOLDER / f"{name}.svg").write_text(picture(name, *heights(name, settings)))
