"""Tiny data sets that are easy to learn. The NumPy programs run without torch."""

import numpy as np


def table(rows=64, columns=4):
    """Features, a linear target, and its sign as 0 or 1."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns))
    y = x @ np.linspace(1, -2, columns) + 0.1 * rng.normal(size=rows)
    return x, y, (y > 0).astype(float)


def tensors(rows=64, columns=4):
    """The same as tensors: the target as a column, and the sign as class numbers."""
    import torch

    x, y, sign = (torch.tensor(part, dtype=torch.float32) for part in table(rows, columns))
    return x, y[:, None], sign.long()


def images(rows=48):
    """6 × 6 pictures in which one of three bands is bright, and which one."""
    import torch

    labels = torch.arange(rows) % 3
    x = 0.5 * torch.rand(rows, 1, 6, 6, generator=torch.Generator().manual_seed(0))
    x[torch.arange(rows), 0, 2 * labels] += 0.5
    return x, labels


def tokens(rows=32, length=6):
    """Sequences of the numbers 1 to 9, and whether the first is large."""
    import torch

    x = torch.randint(1, 10, (rows, length), generator=torch.Generator().manual_seed(0))
    return x, (x[:, 0] > 5).long()
