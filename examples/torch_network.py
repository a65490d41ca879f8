"""Your own PyTorch model: a small network that learns a wave.

From this folder:
gdbench problem=torch_network.py optimizer=adam,torch.optim.Muon lr=0.003,0.03,3 iterations=200
"""

import torch
from torch import nn

import gdbench


def network():
    return nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 1))


x = torch.linspace(-3, 3, 256)[:, None]
problem = gdbench.TorchModel(network, nn.MSELoss(), x, torch.sin(2 * x))
