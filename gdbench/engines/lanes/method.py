"""Chooses the kernels that run a block, and the arguments that stay the same at every step."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import types

from gdbench.engines.lanes import feeds, loop
from gdbench.engines.lanes.sampler import new_sampler
from gdbench.kernels.jit import Kernel, array, helper, specialized
from gdbench.kernels.layout import LANES, Array, aligned, pack, pack_columns
from gdbench.models.kernel import model_kernel, model_signature
from gdbench.models.matrix import SparseMatrix
from gdbench.optimizers.compiled import compile_rule, rule_signature
from gdbench.optimizers.idle import ignores_idle_weights, survives_idle_weights
from gdbench.optimizers.rule import Rule
from gdbench.problems.builtin.rows import Lanes, Rows
from gdbench.trials import Setup

# Up to this size a batch is quicker row by row than in tiles.
_FEW_ROWS = 2
# From this many rows in a step, a lone trial's lanes are best spent on rows.
_ENOUGH_ROWS = 24
# Row by row, calling the rule is half of a step. From here on it is worth a loop of its own.
_MANY_STEPS = 10_000


def steps_on_sparse(setup: Setup) -> bool:
    """Whether a setup's steps read sparse rows."""
    table = setup.problem.table_form
    assert table
    return table.training.is_sparse and count_rows(setup) == (setup.batch or table.rows)


def count_rows(setup: Setup) -> int:
    """How many rows a step reads. This is known without compressing any."""
    return setup.batch or (setup.problem.rows if setup.solo else setup.problem.rows_to_evaluate)


def _rows_for(setup: Setup) -> Rows:
    """The rows that a setup's steps read."""
    table = setup.problem.table_form
    assert table
    return table.training if setup.batch or setup.solo else table.fewest


def updates_only_touched(setup: Setup) -> bool:
    """Whether a step may skip the weights of the columns that its sparse batch lacks."""
    table, rule = setup.problem.table_form, setup.optimizer
    assert table and isinstance(rule, Rule)
    x = table.training.x
    return (
        isinstance(x, SparseMatrix)
        and (setup.batch or table.rows) * x.stored / table.rows < x.shape[1] / 2
        and not (setup.batch is None or table.l2 or x.offset.any())
        and compile_rule(rule.program, True).is_elementwise
        and ignores_idle_weights(rule.program, setup.hyperparameters)
    )


def lanes_for_one(setup: Setup) -> Lanes:
    """The best use of the lanes for a trial that has them all to itself."""
    table, rule = setup.problem.table_form, setup.optimizer
    assert table and isinstance(rule, Rule)
    if steps_on_sparse(setup):
        return Lanes.TRIALS
    if count_rows(setup) >= _ENOUGH_ROWS:
        return Lanes.ROWS
    # Lanes of columns are padded with idle weights, and nothing may be summed over the weights.
    can_split = (
        setup.batch
        and table.model.is_single_output
        and setup.clip is None
        and compile_rule(rule.program, False).is_elementwise
        and survives_idle_weights(rule.program, setup.hyperparameters)
    )
    return Lanes.COLUMNS if can_split else Lanes.TRIALS


class Method:
    """How the compiled loop runs one block: its kernels, its data, and its weights' layout."""

    def __init__(self, setup: Setup, lanes: Lanes) -> None:
        table = setup.problem.table_form
        assert table and isinstance(setup.optimizer, Rule)
        self.setup, self.lanes, self.table, self.rows = setup, lanes, table, _rows_for(setup)
        self._program = setup.optimizer.program
        self.rule = compile_rule(self._program, self.rows.is_sparse)

    @property
    def _is_row_by_row(self) -> bool:
        is_small = 0 < (self.setup.batch or 0) <= _FEW_ROWS and self.table.model.is_single_output
        return is_small or self.lanes is Lanes.COLUMNS

    def _feed(self) -> tuple[Callable[..., float], Any]:
        """The feed, and the type of its buffers."""
        if self.rows.is_sparse:
            return feeds.sparse_rows, types.UniTuple(array("int64", 1), 2)
        if self._is_row_by_row:
            return specialized(feeds.row_by_row, tile_loss=self.table.model.loss.kernel), types.none
        if self.setup.batch:
            return feeds.gathered_batch, types.UniTuple(array(self.setup.dtype, 3), 2)
        return feeds.all_rows, types.none

    def kernels(self, budget: int) -> tuple[Callable[..., Any], Kernel, Kernel]:
        """The loop, the model and the rule, compiled if they were not yet.

        The rule is None where the loop has it compiled in, which changes no number.
        """
        (feed, buffers), dtype, is_sparse = self._feed(), self.setup.dtype, self.rows.is_sparse
        signatures = model_signature(dtype, is_sparse), rule_signature(dtype, is_sparse)
        inlines = self._is_row_by_row and not is_sparse and budget >= _MANY_STEPS
        own_rule = helper(self.rule.function()) if inlines else None
        return (
            loop.advance_kernel(helper(feed), buffers, *signatures, dtype, own_rule),
            model_kernel(self.table.model, dtype, is_sparse),
            None if inlines else self.rule.kernel(dtype),
        )

    def arguments(self, setups: Sequence[Setup]) -> tuple[Any, ...]:
        """The loop's arguments from `data` to `touched`, for a new run of these setups."""
        setup, table, model = self.setup, self.table, self.table.model
        # A batch is gathered from whole rows, and only then dealt out to the lanes.
        is_gathered = setup.batch and not self._is_row_by_row
        x, y = self.rows.laid_out(setup.dtype, Lanes.TRIALS if is_gathered else self.lanes)
        buffers: tuple[Array, Array] | None = None
        touched = self._room_for_touched(setups) if self.rows.is_sparse else None
        if touched is not None:
            buffers = np.arange(0 if setup.batch else len(y)), touched
        elif setup.batch and is_gathered:
            width = LANES if self.lanes is Lanes.ROWS else 1
            height = math.ceil(setup.batch / width)
            batch_x, batch_y = (aligned((height, a.shape[1], width), setup.dtype) for a in (x, y))
            buffers = batch_x, batch_y
        usual = setup.batch or table.rows
        scales = table.factor_for(usual), table.factor_for(table.rows % usual or usual)
        shape = model.scratch(setup.dtype), model.description(self.rows.triangular)
        sampled = table.rows if setup.batch else 0
        clipped = any(own.clip is not None for own in setups)
        return (
            (x, y, buffers),
            (*shape, model.loss.delta, *scales),
            new_sampler(sampled, setup.batch or 0, setup.sampling, setup.seed),
            (setup.replace, clipped, self.lanes is Lanes.ROWS),
            self._penalty(),
            touched,
        )

    def _penalty(self) -> Array:
        if not self.table.l2:
            return np.empty((0, 1, 1))
        if self.lanes is Lanes.COLUMNS:
            return pack_columns(self.table.penalty[None]).reshape(-1, 1, LANES)
        return self.table.penalty[:, None, None]

    def _room_for_touched(self, setups: Sequence[Setup]) -> Array:
        """Room to list the weights that a sparse batch touches; none if all must be updated."""
        x, table, batch = self.rows.x, self.table, self.setup.batch
        assert isinstance(x, SparseMatrix)
        if not batch or not all(map(updates_only_touched, set(setups))):
            return np.empty(0, np.int64)
        longest = int(np.diff(x.csr.indptr).max())
        return np.empty(1 + batch * longest * table.model.widths[-1], np.int64)

    def pack(self, weights: Array) -> Array:
        """A row of weights for each run, as the kernels keep them."""
        return (pack_columns if self.lanes is Lanes.COLUMNS else pack)(weights, self.setup.dtype)

    def unpack(self, packed: Array, used: int) -> Array:
        """A row of weights for each of the first `used` lanes of each pack."""
        if self.lanes is Lanes.COLUMNS:
            return packed.reshape(len(packed), packed.shape[1] * LANES)[:, : self.table.size]
        return packed.transpose(0, 2, 1)[:, :used].reshape(-1, self.table.size)
