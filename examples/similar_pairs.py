"""A network that learns how far apart two items are. Its loss is NaN after one step.

gdbench advise problem=examples/similar_pairs.py optimizer=adam lr=0.01 iterations=200
"""

import torch
from torch import nn

import gdbench

pairs = torch.randn(256, 2, 8, generator=torch.Generator().manual_seed(0))
pairs[41, 1] = pairs[41, 0]  # A duplicate, as real data has.
distances = (pairs[:, 0, :3] - pairs[:, 1, :3]).norm(dim=1)


class Siamese(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4))

    def forward(self, pairs):
        left, right = self.embed(pairs).unbind(1)
        squares = ((left - right) ** 2).sum(1)
        return squares.sqrt()


problem = gdbench.TorchModel(Siamese, nn.MSELoss(), pairs, distances)
