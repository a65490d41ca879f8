"""Losses on a tile of outputs, shaped (rows, outputs, LANES).

Each returns the summed loss and the count of right classes, and replaces the outputs by `scale`
times the loss's derivative. A row whose target is NaN is padding.
"""

from gdbench.kernels.elementary import exp_as_ratio, larger, log1p
from gdbench.kernels.jit import helper
from gdbench.kernels.layout import Array
from gdbench.kernels.memory import load, load_data, store
from gdbench.kernels.pack import Pack, double, like, where
from gdbench.models.spec import HITS, LOSS_SUM


@helper
def squared(outputs: Array, targets: Array, scale: float) -> tuple[Pack, Pack]:
    total = like(0.0, outputs)
    for row in range(outputs.shape[0]):
        target = load_data(targets, row)
        error = where(target == target, load(outputs, row, 0) - target, 0.0)
        total += error * error
        store(outputs, row, 0, error * (2 * scale))
    return double(total), double(0.0)


@helper
def logistic(outputs: Array, targets: Array, scale: float) -> tuple[Pack, Pack]:
    # One logarithm serves all the rows: that of the product of their likelier class's chances.
    # Its distance from 1 is kept too, for a loss near 0.
    linear = hits = doubt = like(0.0, outputs)
    certainty = like(1.0, outputs)
    for row in range(outputs.shape[0]):
        target = load_data(targets, row)
        real = target == target
        sign = target * -2.0 + 1.0
        miss = where(real, load(outputs, row, 0) * sign, -1e3)
        above, below = exp_as_ratio(-abs(miss))
        unlikely = above / (above + below)
        likely = 1.0 - unlikely
        linear += larger(like(0.0, miss), miss)
        certainty, doubt = certainty * likely, doubt * likely + unlikely
        if scale:
            slope = where(miss > 0.0, likely, unlikely)
            store(outputs, row, 0, where(real, slope * (sign * scale), 0.0))
        else:
            hits += where(real & (miss < 0.0), like(1.0, miss), 0.0)
    return double(linear) + log1p(doubt / certainty), double(hits)


@helper
def softmax(outputs: Array, targets: Array, scale: float) -> tuple[Pack, Pack]:
    total = hits = double(0.0)
    for row in range(outputs.shape[0]):
        target = load_data(targets, row)
        real = target == target
        top = chosen = load(outputs, row, 0)
        for label in range(1, outputs.shape[1]):
            output = load(outputs, row, label)
            top = larger(top, output)
            chosen = where(target == label, output, chosen)
        # Summed apart from the right class, a nearly certain row keeps its small loss.
        right = others = like(0.0, outputs)
        for label in range(outputs.shape[1]):
            above, below = exp_as_ratio(load(outputs, row, label) - top)
            e = above / below
            store(outputs, row, label, e)
            right = where(target == label, e, right)
            others += where(target == label, 0.0, e)
        total += where(real, double(top - chosen) + log1p(others + (right - 1.0)), 0.0)
        hits += where(real & (chosen == top), 1.0, 0.0)
        share = where(real, scale / (others + right), 0.0)
        for label in range(outputs.shape[1]):
            slope = where(target == label, -others, load(outputs, row, label))
            store(outputs, row, label, slope * share)
    return total, hits


@helper
def tally(totals: Array, pack: int, sums: tuple[Pack, Pack], add: bool) -> None:
    loss, hits = sums
    store(totals, pack, LOSS_SUM, load(totals, pack, LOSS_SUM) + loss if add else loss)
    store(totals, pack, HITS, load(totals, pack, HITS) + hits if add else hits)
