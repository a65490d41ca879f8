"""The sums that a model's kernel returns, in an array of shape (packs, 2, LANES)."""

from gdbench.kernels.jit import helper
from gdbench.kernels.layout import Array
from gdbench.kernels.memory import load, store
from gdbench.kernels.pack import Pack

# The summed loss, and the count of right classes.
LOSS_SUM, HITS = range(2)


@helper
def tally(totals: Array, pack: int, sums: tuple[Pack, Pack], add: bool) -> None:
    """Store what a loss's kernel returned for one tile, added to the earlier tiles' if `add`."""
    loss, hits = sums
    store(totals, pack, LOSS_SUM, load(totals, pack, LOSS_SUM) + loss if add else loss)
    store(totals, pack, HITS, load(totals, pack, HITS) + hits if add else hits)
