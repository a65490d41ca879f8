"""What a network's layers do in a step, and the faults that shows."""

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gdbench.advice.diagnosis.places import Place, finding_at
from gdbench.kernels.layout import Array
from gdbench.results.finding import Finding
from gdbench.results.record import Chart, Line
from gdbench.words import number

# Past this, tanh has a twentieth of its steepest slope, and so has a sigmoid scaled like it.
_SATURATED = 0.975
_VANISHING, _EXPLODING_BY_LAYER, _EXPLODING_BY_TIME = 1e-3, 100, 10
_FEWEST_LAYERS, _FEWEST_USES, _MOST_SHOWN = 4, 8, 60


@dataclass(eq=False)
class Layer:
    """A product with a weight matrix, and the activation that follows it.

    Attributes:
        gradients: the norm of the loss's gradient at its outputs, for each use in a forward pass.
        activation: relu, tanh or sigmoid; empty for any other, or for none.
        is_zero: whether all its weights are 0.
        place, product_place: of the activation and of the product, in the user's code.
    """

    name: str
    gradients: list[float] = field(default_factory=list)
    activation: str = ""
    is_zero: bool = False
    place: Place | None = None
    product_place: Place | None = None
    _active: Array | None = None
    _saturated: list[float] = field(default_factory=list)

    def see(self, activation: str, values: Array) -> None:
        """Take in the activation's outputs, as rows × units."""
        self.activation = activation
        if activation != "relu":
            centred = values if activation == "tanh" else 2 * values - 1
            self._saturated.append(float(np.mean(abs(centred) > _SATURATED)))
        elif self._active is None:
            self._active = (values != 0).any(axis=0)
        elif len(self._active) == values.shape[1]:
            self._active |= (values != 0).any(axis=0)

    @property
    def idle(self) -> float:
        """The share of ReLU units that were never active, or of other outputs that saturated."""
        if self._active is not None:
            return 1 - float(self._active.mean())
        return float(np.mean(self._saturated)) if self._saturated else 0.0

    @property
    def gradient(self) -> float:
        """The largest of `gradients`."""
        return max(self.gradients, default=0.0)


class Reading(NamedTuple):
    """The layers in the order of their first use.

    Attributes:
        output_spread: how far the outputs differ between rows, beside their size; None if unseen.
    """

    layers: list[Layer]
    output_spread: float | None
    step: int = 0

    @property
    def most_idle(self) -> Layer | None:
        """The layer with the largest share of dead or saturated units, and the first of equals."""
        return max(self.layers, key=lambda layer: layer.idle, default=None)

    def charts(self) -> list[Chart]:
        """The gradient by layer, and the share of idle units."""
        layers = self.layers[:: 1 + len(self.layers) // _MOST_SHOWN]
        gradients = [g if 0 < (g := layer.gradient) < np.inf else None for layer in layers]
        idle = [100 * layer.idle if layer.activation else None for layer in layers]
        return [
            Chart(
                title=f"{title} by layer, at step {self.step:,}",
                kind="bars",
                x_title="layer",
                y_title=y_title,
                log_y=values is gradients,
                series=[Line(name=y_title, x=[layer.name for layer in layers], y=values)],
                marks={},
            )
            for title, y_title, values in (
                ("The gradient", "norm at the layer's outputs", gradients),
                ("Dead or saturated units", "% of the layer", idle),
            )
            if any(values)
        ]


def dead_units(layer: Layer, step: int, from_start: bool) -> Finding:
    """A layer whose units are dead or saturated."""
    since = f"at step {step:,}" + (", as at the start" if from_start else "")
    if layer.activation == "relu":
        share = "every unit" if layer.idle == 1 else f"{layer.idle:.0%} of the units"
        state = f"is 0 on every row for {share} {since}; no gradient passes there"
        remedy = "Use a leaky ReLU there, or no ReLU at all if that layer is the output."
    else:
        share = f"{layer.idle:.0%} of its values"
        state = f"is saturated in {share} {since}; little gradient passes there"
        remedy = "Scale the inputs and targets to about 1, and start from smaller weights."
    activation = "ReLU" if layer.activation == "relu" else layer.activation
    evidence = f"the {activation} after layer {layer.name} {state}."
    return finding_at(layer.place, "dead_units", evidence, remedy if from_start else "")


def zero_weights(reading: Reading) -> Finding | None:
    """Two layers in a row that are all 0: each keeps the other's gradient at 0."""
    for first, second in itertools.pairwise(reading.layers):
        if first.is_zero and second.is_zero:
            evidence = (
                f"Every weight of layers {first.name} and {second.name} is still 0 at step "
                f"{reading.step:,}: each of them keeps the other's gradient at 0."
            )
            return Finding("dead_units", evidence, remedy="Start the weights at random.")
    return None


def vanishing(reading: Reading, through_time: bool) -> Finding | None:
    """A gradient that the first layer, or a sequence's first steps, hardly receive."""
    layers = reading.layers
    if len(layers) > 1 and layers[0].gradient < _VANISHING * layers[-1].gradient:
        first, last = layers[0], layers[-1]
        if first.gradient:
            share = f"{number(first.gradient / last.gradient, 2)} times that at layer {last.name}"
            evidence = f"The gradient vanishes: at layer {first.name} it is {share}."
            remedy = "Use ReLU with a matching start, normalization, or residual connections."
        else:
            cut = [layer for layer in layers if not layer.gradient][-1]
            evidence = f"No gradient reaches layer {cut.name}, though one reaches {last.name}."
            remedy = "Look between them for detach(), rounding, or weights that are all 0."
        return Finding("vanishing_gradient", evidence, remedy=remedy)
    for layer in layers if through_time else ():
        if _growth_in_time(layer) < _VANISHING**2:
            evidence = _in_time("vanishes", layer, reading.step)
            remedy = "Use an LSTM or a GRU, or shorter sequences."
            return finding_at(layer.product_place, "vanishing_gradient", evidence, remedy)
    return None


def exploding(reading: Reading) -> Finding | None:
    """A gradient that grows along a sequence; or, at the start, from each layer to the next.

    Later on, any network that too high a rate has thrown has growing gradients.
    """
    for layer in reading.layers:
        if _growth_in_time(layer) > _EXPLODING_BY_TIME and _grows_steadily(layer.gradients):
            evidence = _in_time("explodes", layer, reading.step)
            return finding_at(layer.product_place, "exploding_gradient", evidence)
    chain = [layer for layer in reading.layers if layer.gradient]
    if reading.step or len(chain) < _FEWEST_LAYERS:
        return None
    growth = chain[0].gradient / chain[-1].gradient
    if not (growth > _EXPLODING_BY_LAYER and _grows_steadily([each.gradient for each in chain])):
        return None
    evidence = (
        f"The gradient explodes: at the start it is {number(growth, 2)} times larger at layer "
        f"{chain[0].name} than at layer {chain[-1].name}."
    )
    remedy = "Start from smaller weights, as with nn.init.kaiming_normal_, or add normalization."
    return Finding("exploding_gradient", evidence, remedy=remedy)


def _growth_in_time(layer: Layer) -> float:
    """The gradient at a recurrent layer's first use over that at its last; NaN for other layers."""
    uses = layer.gradients
    return uses[0] / uses[-1] if len(uses) >= _FEWEST_USES and uses[-1] else np.nan


def _grows_steadily(gradients: list[float]) -> bool:
    """One jump, as from a small embedding into a normalization, is no explosion."""
    return bool(np.mean(np.array(gradients[:-1]) > 1.02 * np.array(gradients[1:])) > 0.7)


def _in_time(verb: str, layer: Layer, step: int) -> str:
    return (
        f"the gradient {verb} through layer {layer.name}: at step {step:,} it is multiplied by "
        f"{number(_growth_in_time(layer), 2)} on its way back through "
        f"{len(layer.gradients):,} uses."
    )
