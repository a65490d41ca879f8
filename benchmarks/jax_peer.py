"""jax.jit(vmap(scan)) with optax. It keeps each rate's weights and best loss, and no more."""

import itertools

import jax
import jax.numpy as jnp
import optax

jax.config.update("jax_enable_x64", True)
OPTIMIZERS = {"gd": optax.sgd, "adam": optax.adam}


def loss_of(model, widths):
    def loss(layers, x, y):
        for depth, layer in enumerate(layers):
            x = jnp.tanh(x) @ layer[:-1] + layer[-1] if depth else x @ layer
        if model == "linear":
            return jnp.mean((x - y) ** 2)
        if widths[-1] == 1:
            return optax.sigmoid_binary_cross_entropy(x, y).mean()
        return optax.softmax_cross_entropy_with_integer_labels(x, y.astype(int)).mean()

    return loss


def layers_of(flat, widths):
    shapes = [(a + bool(depth), b) for depth, (a, b) in enumerate(itertools.pairwise(widths))]
    ends = list(itertools.accumulate(a * b for a, b in shapes))
    parts = zip(jnp.split(jnp.asarray(flat), ends[:-1]), shapes, strict=True)
    return [part if widths[-1] == 1 else part.reshape(shape) for part, shape in parts]


def sweeper(optimizer, model, widths, steps, factor=1.0):
    """A compiled function of the rates, the start, the data, and each step's rows or None."""
    loss = loss_of(model, widths)

    def descend(lr, start, x, y, batches):
        rule = OPTIMIZERS[optimizer](lr)

        def step(carried, rows):
            weights, state, best = carried
            data = (x, y) if rows is None else (x[rows], y[rows])
            value, gradient = jax.value_and_grad(lambda w: factor * loss(w, *data))(weights)
            updates, state = rule.update(gradient, state)
            return (optax.apply_updates(weights, updates), state, jnp.minimum(best, value)), None

        (weights, _, best), _ = jax.lax.scan(
            step, (start, rule.init(start), jnp.inf), batches, steps
        )
        return jnp.concatenate([layer.ravel() for layer in weights]), best

    compiled = jax.jit(jax.vmap(descend, (0, None, None, None, None)))
    return lambda *arguments: jax.block_until_ready(compiled(*arguments))[0]
