"""Every rule and schedule in plain NumPy, written from the papers and torch.optim's manual.

Each rule is a generator: given the start, the gradient function and each update's rate, it yields
the weights after every update. Nothing here is shared with gdbench.
"""

import math

import numpy as np


def gd(w, gradient, rates):
    for lr in rates:
        w = w - lr * gradient(w)
        yield w


def momentum(w, gradient, rates, momentum=0.9, ahead=False):
    past = []
    for lr in rates:
        past.insert(0, gradient(w))
        velocity = sum(momentum**age * g for age, g in enumerate(past))
        w = w - lr * (past[0] + momentum * velocity if ahead else velocity)
        yield w


def nesterov(w, gradient, rates, **own):
    return momentum(w, gradient, rates, ahead=True, **own)


def average(values, decay):
    """The exponential average of a list whose newest entry is last, from a start of 0."""
    ages = np.arange(len(values))[::-1]
    return (1 - decay) * decay**ages @ np.array(values) if values else 0.0


def unbiased(values, decay):
    return average(values, decay) / (1 - decay ** len(values))


def with_history(step):
    """A rule from `step(gradients, squares, **own)`, which gives the move per unit of rate."""

    def follow(w, gradient, rates, weight_decay=0.0, **own):
        gradients = []
        for lr in rates:
            gradients.append(gradient(w))
            w = w - lr * weight_decay * w - lr * step(gradients, [g**2 for g in gradients], **own)
            yield w

    return follow


@with_history
def adagrad(gradients, squares, eps=1e-10):
    return gradients[-1] / (np.sqrt(sum(squares)) + eps)


@with_history
def rmsprop(gradients, squares, alpha=0.99, eps=1e-8):
    return gradients[-1] / (np.sqrt(average(squares, alpha)) + eps)


def adadelta(w, gradient, rates, rho=0.9, eps=1e-6):
    squares, moves = [], []
    for lr in rates:
        g = gradient(w)
        squares.append(g**2)
        move = g * np.sqrt(average(moves, rho) + eps) / np.sqrt(average(squares, rho) + eps)
        moves.append(move**2)
        w = w - lr * move
        yield w


@with_history
def adam(gradients, squares, beta1=0.9, beta2=0.999, eps=1e-8):
    return unbiased(gradients, beta1) / (np.sqrt(unbiased(squares, beta2)) + eps)


def adamw(w, gradient, rates, weight_decay=1e-2, **own):
    return adam(w, gradient, rates, weight_decay, **own)


@with_history
def amsgrad(gradients, squares, beta1=0.9, beta2=0.999, eps=1e-8):
    t = len(squares)
    largest = np.max([average(squares[: k + 1], beta2) for k in range(t)], axis=0)
    return unbiased(gradients, beta1) / (np.sqrt(largest / (1 - beta2**t)) + eps)


@with_history
def adamax(gradients, squares, beta1=0.9, beta2=0.999, eps=1e-8):
    faded = [beta2**age * (abs(g) + eps) for age, g in enumerate(gradients[::-1])]
    return unbiased(gradients, beta1) / np.max(faded, axis=0)


@with_history
def nadam(gradients, squares, beta1=0.9, beta2=0.999, eps=1e-8, momentum_decay=4e-3):
    t = len(gradients)
    mu = [beta1 * (1 - 0.96 ** (k * momentum_decay) / 2) for k in range(1, t + 2)]
    past = mu[t] * average(gradients, beta1) / (1 - math.prod(mu))
    present = (1 - mu[t - 1]) * gradients[-1] / (1 - math.prod(mu[:t]))
    return (past + present) / (np.sqrt(unbiased(squares, beta2)) + eps)


@with_history
def radam(gradients, squares, beta1=0.9, beta2=0.999, eps=1e-8):
    t, most = len(gradients), 2 / (1 - beta2) - 1
    rho = most - 2 * t * beta2**t / (1 - beta2**t)
    if rho <= 5:
        return unbiased(gradients, beta1)
    r = math.sqrt((rho - 4) * (rho - 2) * most / ((most - 4) * (most - 2) * rho))
    adaptive = math.sqrt(1 - beta2**t) / (np.sqrt(average(squares, beta2)) + eps)
    return unbiased(gradients, beta1) * r * adaptive


@with_history
def _signed(gradients, squares, beta1=0.9, beta2=0.99):
    return np.sign(beta1 * average(gradients[:-1], beta2) + (1 - beta1) * gradients[-1])


def lion(w, gradient, rates, weight_decay=1e-3, **own):
    return _signed(w, gradient, rates, weight_decay, **own)


def schedule_free(w, gradient, rates, beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0.0):
    z, squares, every_z, weights = w, [], [], []
    for t, lr in enumerate(rates, 1):
        y = (1 - beta1) * z + beta1 * w
        g = gradient(y)
        squares.append(g**2)
        z = z - lr * g / (np.sqrt(unbiased(squares, beta2)) + eps) - lr * weight_decay * y
        every_z.append(z)
        weights.append(max(rates[:t]) ** 2)
        w = np.average(every_z, axis=0, weights=weights)
        yield w


def prodigy(w, gradient, rates, beta1=0.9, beta2=0.999, eps=1e-8, d0=1e-6, weight_decay=0.0):
    start, d, scaled, pushes, gains = w, d0, [], [], []
    for t, lr in enumerate(rates, 1):
        g, rate = gradient(w), d * lr * math.sqrt(1 - beta2**t) / (1 - beta1**t)
        scaled.append(d * g)
        pushes.append(rate * d * g)
        gains.append(rate * d * g @ (start - w))
        d = max(d, average(gains, beta2**0.5) / abs(average(pushes, beta2**0.5)).sum())
        root = np.sqrt(average([s**2 for s in scaled], beta2))
        w = w - rate * average(scaled, beta1) / (root + d * eps) - rate * weight_decay * w
        yield w


def schedule(name, updates, warmup=0, step_size=1, gamma=1.0):
    """What multiplies the rate in each update: a straight ramp, and then the decay."""
    ramp, rest = [(k + 1) / warmup for k in range(warmup)], updates - warmup
    decay = {
        "constant": lambda k: 1.0,
        "cosine": lambda k: math.cos(math.pi / 2 * k / rest) ** 2,
        "step": lambda k: gamma ** math.floor(k / step_size),
        "inverse_sqrt": lambda k: math.sqrt((warmup or 1) / (warmup + k + 1)),
    }[name]
    return (ramp + [decay(k) for k in range(rest)])[:updates]
