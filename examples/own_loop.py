"""A training loop of your own, here logistic regression with momentum in plain NumPy.

gdbench problem=own_loop.py 'lr=logspace(1e-3,100,6)' momentum=0,0.9 iterations=300
"""

import numpy as np
from sklearn.datasets import load_breast_cancer

import gdbench

x, y = load_breast_cancer(return_X_y=True)
x = (x - x.mean(axis=0)) / x.std(axis=0)


def train(lr, seed, iterations, momentum=0.9, batch_size=32):
    rng = np.random.default_rng(seed)
    w, velocity = np.zeros(x.shape[1]), 0.0
    for _ in range(iterations):
        rows = rng.choice(len(x), batch_size, replace=False)
        scores = x[rows] @ w
        yield np.mean(np.logaddexp(0, scores) - y[rows] * scores)
        gradient = x[rows].T @ (1 / (1 + np.exp(-scores)) - y[rows]) / batch_size
        velocity = momentum * velocity + gradient
        w -= lr * velocity


problem = gdbench.Loop(train)
