"""A BatchNorm CNN on images of digits, with a shuffled DataLoader, validation and a metric.

From this folder:
gdbench problem=torch_cnn.py optimizer=adam lr=0.0001,0.01,10 epochs=2
"""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import gdbench


def network():
    return nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(8 * 4 * 4, 10),
    )


def accuracy(model, batch):
    images, labels = batch
    return (model(images).argmax(1) == labels).float().mean()


digits = load_digits()
x, y = torch.tensor(digits.images[:, None] / 16).float(), torch.tensor(digits.target)
problem = gdbench.TorchModel(
    network,
    nn.CrossEntropyLoss(),
    data=DataLoader(TensorDataset(x[:1500], y[:1500]), batch_size=32, shuffle=True, drop_last=True),
    validation=(x[1500:], y[1500:]),
    metrics={"accuracy": accuracy},
)
