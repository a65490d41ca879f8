"""A file for each loss. `loss.py` says what one must provide."""

from gdbench.models.losses.huber import Huber
from gdbench.models.losses.logistic import Logistic
from gdbench.models.losses.loss import Loss
from gdbench.models.losses.poisson import Poisson
from gdbench.models.losses.softmax import Softmax
from gdbench.models.losses.squared import Squared

# By the name that the `model` setting gives them.
LOSSES: dict[str, type[Loss]] = {
    loss.name: loss for loss in (Squared, Logistic, Softmax, Huber, Poisson)
}
