"""The two forms of a problem's data: tensors that gdbench batches, and the user's own batches."""

import copy
import itertools
import math
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import xxhash
from torch.utils.data import TensorDataset

from gdbench import usercode
from gdbench.errors import InputError
from gdbench.hashing import fingerprint
from gdbench.kernels.layout import Array
from gdbench.problems.pytorch import nested
from gdbench.problems.pytorch.isolation import Isolation
from gdbench.problems.pytorch.nested import Batch

# What is measured before training is measured on a sample of at most so many numbers, and so
# many batches or, if they are small, rows.
SAMPLE_NUMBERS, SAMPLE_BATCHES, _SAMPLE_ROWS = 2**22, 128, 8192
# A first pass over the user's batches is given up beyond these, and they stay unknown.
_SURVEY_SECONDS, _LONGEST_SURVEY, _LONGEST_WITHOUT_LENGTH = 2.0, 4096, 512
_FEW_BATCHES, _SPREAD_BATCHES = 8, 16
# The user's code is first tried on this many rows of their tensors.
EXAMPLE_ROWS = 32


class Rows:
    """Inputs and targets as two tensors, with rows along the first axis."""

    def __init__(self, x: Any, y: Any) -> None:
        self.x, self.y = _as_tensor("x", x), _as_tensor("y", y)
        if len(self.x) != len(self.y):
            raise InputError(f"x has {len(self.x):,} rows and y has {len(self.y):,}.")

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: Array) -> "Rows":
        """These rows only."""
        chosen = torch.tensor(rows, device=self.x.device)
        return Rows(self.x[chosen], self.y[chosen.to(self.y.device)])

    def sample(self, count: int) -> Batch:
        """At most so many rows, drawn evenly and always the same."""
        if count >= len(self):
            return self.x, self.y
        rows = self.take(np.random.default_rng(0).choice(len(self), count, replace=False))
        return rows.x, rows.y

    def parts(self, rows: int) -> Iterator[Batch]:
        """All the rows, in batches of at most this many."""
        count = math.ceil(len(self) / rows)
        return zip(self.x.tensor_split(count), self.y.tensor_split(count), strict=True)

    def full_batches(self, rows: int) -> Iterator[Batch]:
        """All the rows, in batches of just this many. The last two may overlap."""
        starts = (max(min(first, len(self) - rows), 0) for first in range(0, len(self), rows))
        return ((self.x[at : at + rows], self.y[at : at + rows]) for at in starts)


def _as_tensor(name: str, value: Any) -> torch.Tensor:
    try:
        with warnings.catch_warnings():
            # Code that writes into its batches gets copies.
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            tensor = torch.as_tensor(value.to_numpy() if hasattr(value, "to_numpy") else value)
    except (TypeError, ValueError, RuntimeError):
        tensor = None
    if tensor is None or not tensor.ndim or not len(tensor):
        raise InputError(
            f"{name} must be a tensor or an array with rows. For batches of any other kind, "
            "write TorchModel(module, loss, data=loader)."
        )
    return tensor.detach().requires_grad_() if tensor.requires_grad else tensor


def thinned(batches: list[Batch]) -> list[Batch]:
    """Evenly spaced ones, few enough to be gone through one by one."""
    return batches[:: math.ceil(len(batches) / SAMPLE_BATCHES)]


class Survey(NamedTuple):
    """What a first pass over the user's batches shows.

    Attributes:
        sample: copies of some batches, spread over those that were read.
        length: the batches in a pass; NaN if that is not known.
        hashes: one for each batch that was read.
        is_whole: whether the pass reached its end.
    """

    sample: list[Batch]
    length: float
    hashes: list[str]
    is_whole: bool

    @property
    def spread_batches(self) -> list[Batch]:
        """A few batches, from the first to the last of the sample."""
        count = min(len(self.sample), _SPREAD_BATCHES)
        return [self.sample[i] for i in np.linspace(0, len(self.sample) - 1, count).astype(int)]

    @property
    def is_too_short_to_tell(self) -> bool:
        """Whether the batches are too few to show if they are sorted."""
        return len(self.sample) < _FEW_BATCHES

    def is_sorted(self) -> bool:
        """Whether neighbouring batches are seen to be more alike than others, in any tensor."""
        if self.is_too_short_to_tell:
            return False
        for tensors in zip(*map(nested.tensors, thinned(self.sample)), strict=False):
            if all(own.ndim and own.numel() and own.layout is torch.strided for own in tensors):
                means = [own.detach().cpu().real.double().mean(0).ravel() for own in tensors]
                width = min(map(len, means))
                series = torch.stack([own[:width] for own in means])
                # In a random order, the mean squared step is twice the variance.
                if series.diff(dim=0).square().mean() < series.var(0).mean():
                    return True
        return False


class Loader:
    """The user's own batches, streamed in their own order."""

    def __init__(self, data: Iterable[Batch]) -> None:
        self.data = data

    @property
    def is_list(self) -> bool:
        """Whether the batches are fixed and in memory."""
        return type(self.data) in (list, tuple)

    def restarted(self) -> Iterable[Batch]:
        """The data as a new loop meets it: a DataLoader's persistent workers start afresh."""
        if not getattr(self.data, "persistent_workers", False):
            return self.data
        loader: Any = copy.copy(self.data)
        loader._iterator = None
        return loader  # type: ignore[no-any-return]

    def parts(self, rows: int) -> Iterator[Batch]:
        """One pass. The batches keep their own size."""
        return iter(self.restarted())

    def endless(self) -> Iterator[Batch]:
        """One pass after another."""
        data = self.restarted()
        while True:
            is_empty = True
            for batch in data:
                is_empty = False
                yield batch
            if is_empty:
                raise InputError("data has no batches when it is iterated again.")

    def survey(self, isolation: Isolation) -> Survey:
        """Read one pass, or its beginning if the whole would take long."""
        sample: list[Batch] = []
        hashes: list[str] = []
        stride, is_whole = 1, True
        with isolation:
            length = _length(self.data)
            is_too_long = self._patience(length)
            for batch in self.restarted():
                if len(hashes) % stride == 0:
                    sample.append(nested.cloned(batch))
                numbers = len(sample) * nested.numbers_in(sample[0])
                most = max(SAMPLE_BATCHES, _SAMPLE_ROWS // max(nested.rows_of(sample[0]), 1))
                if len(sample) > most or (len(sample) > 2 and numbers > SAMPLE_NUMBERS):
                    sample, stride = sample[::2], 2 * stride
                hashes.append(_hash(batch))
                if is_too_long(len(hashes), most):
                    is_whole = False
                    break
        if not sample:
            raise InputError("data has no batches. With drop_last, is batch_size above its rows?")
        return Survey(sample, len(hashes) if is_whole else length, hashes, is_whole)

    def _patience(self, length: float) -> Callable[[int, int], bool]:
        """Tells from the batches read so far, and those that a sample needs, whether to stop."""
        started = time.perf_counter()

        def is_too_long(read: int, needed: int) -> bool:
            if self.is_list or read < _FEW_BATCHES or read == length:
                return False
            if time.perf_counter() - started > _SURVEY_SECONDS:
                return True
            if math.isnan(length):
                return read >= _LONGEST_WITHOUT_LENGTH
            return length > _LONGEST_SURVEY and read >= needed

        return is_too_long

    def identity(self, survey: Survey) -> str:
        """A name for the batches, beyond what a fingerprint of the data's objects covers.

        It is new each time unless they were all read, or are plainly held in memory.
        """
        if survey.is_whole or type(getattr(self.data, "dataset", None)) is TensorDataset:
            return fingerprint(survey.hashes if survey.is_whole else [])
        return uuid.uuid4().hex

    def repeats(self, hashes: list[str], isolation: Isolation) -> bool:
        """Whether a new pass begins with batches of these hashes."""
        if self.is_list:
            return True
        with isolation:
            again = map(_hash, itertools.islice(self.restarted(), len(hashes)))
            return all(new == old for new, old in itertools.zip_longest(again, hashes))


def _length(data: Any) -> float:
    try:
        return len(data)
    except TypeError:  # A DataLoader has __len__ even where its dataset has not.
        return math.nan


def _hash(batch: Batch) -> str:
    hashed = xxhash.xxh3_64()
    for leaf in nested.leaves(batch):
        if isinstance(leaf, torch.Tensor) and leaf.layout is torch.strided:
            hashed.update(f"{leaf.dtype} {leaf.shape}".encode())
            hashed.update(leaf.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy())
        else:
            is_plain = isinstance(leaf, str | int | float | None)
            hashed.update((repr(leaf) if is_plain else usercode.fingerprint(leaf)).encode())
    return hashed.hexdigest()
