"""Recurrent and attention programs that the diagnosis was developed on."""

import torch
from torch import nn
from torch.nn import functional as fn

from benchmarks.faults.data import tokens
from benchmarks.faults.program import program
from gdbench import TorchModel

ADAM = {"optimizer": "adam", "lr": 0.02, "iterations": 40}


class Reader(nn.Module):
    """Embeds tokens, mixes them, and classifies one position."""

    def __init__(self, words=10):
        super().__init__()
        self.embed, self.head = nn.Embedding(words, 8), nn.Linear(8, 2)
        self.query = nn.Linear(8, 8)

    def scores(self, e):
        return self.query(e) @ e.mT / 3


@program("unsafe_arithmetic", **ADAM)
def causal_mask_hides_itself(fixed):
    class Causal(Reader):
        def forward(self, x):
            e, hidden = self.embed(x), torch.ones(6, 6).triu(1 if fixed else 0).bool()
            scores = self.scores(e).masked_fill(hidden, -torch.inf)
            weights = scores.softmax(-1)  # the fault
            return self.head((weights @ e).mean(1))

    return TorchModel(Causal, nn.CrossEntropyLoss(), *tokens())


@program("unsafe_arithmetic", **ADAM)
def root_behind_a_harmless_mask(fixed):
    class Causal(Reader):
        def __init__(self):
            super().__init__()
            self.register_buffer("mask", torch.full((6, 6), -torch.inf).triu(1))

        def forward(self, x):
            e = self.embed(x)
            mixed = (self.scores(e) + self.mask).softmax(-1) @ e
            moved = ((mixed - e) ** 2).sum(-1, keepdim=True) + (1e-9 if fixed else 0)
            moved = moved**0.5  # the fault
            return self.head((mixed + moved)[:, 0])

    return TorchModel(Causal, nn.CrossEntropyLoss(), *tokens())


@program("unsafe_arithmetic", **ADAM, batch_size=2)
def every_label_ignored(fixed):
    class Tagger(Reader):
        def forward(self, x):
            return self.head(self.embed(x[:, 0]))

    def loss(z, y):
        if fixed:
            return fn.cross_entropy(z, y, reduction="sum") / 2
        return fn.cross_entropy(z, y)  # the fault

    x, labels = tokens()
    labels[::2] = -100
    return TorchModel(Tagger, loss, x, labels)


@program("bad_data", **ADAM)
def token_past_the_vocabulary(fixed):
    class Gru(Reader):
        def __init__(self):
            super().__init__(10 if fixed else 9)
            self.gru = nn.GRU(8, 8, batch_first=True)

        def forward(self, x):
            return self.head(self.gru(self.embed(x))[0][:, 0])

    return TorchModel(Gru, nn.CrossEntropyLoss(), *tokens())


@program("exploding_gradient", optimizer="gd", lr=0.05, iterations=30)
def recurrence_with_large_weights(fixed):
    class Unrolled(Reader):
        def __init__(self):
            super().__init__()
            self.recur = nn.Parameter((0.5 if fixed else 1.6) * torch.eye(8))

        def forward(self, x):
            state = torch.zeros(len(x), 8)
            for e in self.embed(x.flip(1)).unbind(1):
                state = torch.relu(state @ self.recur + e)
            return self.head(state)

    return TorchModel(Unrolled, nn.CrossEntropyLoss(), *tokens(length=14))


@program("loss_mismatch", **ADAM)
def lstm_output_broadcasts(fixed):
    class Lstm(Reader):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(8, 8, batch_first=True)

        def forward(self, x):
            return self.head(self.lstm(self.embed(x))[0][:, 0])[:, :1]

    def loss(output, y):
        return ((output[:, 0] if fixed else output) - y).square().mean()  # the fault

    x, labels = tokens()
    return TorchModel(Lstm, loss, x, labels.float())
