"""An LSTM that learns to continue a wave, from a stream of batches without end.

From this folder:
gdbench problem=torch_lstm.py optimizer=adam lr=0.0001,0.02,10 clip=1 iterations=150
"""

import torch
from torch import nn

import gdbench


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(1, 24, batch_first=True), nn.Linear(24, 1)

    def forward(self, past):
        return self.head(self.lstm(past)[0][:, -1])


class Waves:
    def __iter__(self):
        while True:
            speed, phase = 0.3 + torch.rand(32, 1, 1), 7 * torch.rand(32, 1, 1)
            wave = torch.sin(speed * torch.arange(13.0)[:, None] + phase)
            yield wave[:, :-1], wave[:, -1]


problem = gdbench.TorchModel(Forecaster, nn.MSELoss(), data=Waves())
