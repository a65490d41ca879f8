"""Mistakes that show in the calls of any training step, whether or not the run fails."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from gdbench.advice.diagnosis.places import Place, current_place, finding_at
from gdbench.advice.diagnosis.pytorch.modules import nodes_below, tensors_in
from gdbench.results.finding import Finding
from gdbench.words import number

_TAKE_LOGITS = ("cross_entropy", "binary_cross_entropy_with_logits")
_COMPARISONS = {"sub", "rsub", "subtract", "mul", "mse_loss", "l1_loss"}
_COMPARISONS |= {"smooth_l1_loss", "huber_loss", "poisson_nll_loss", "kl_div"}
# Nodes that only move values about.
_RESHAPES = (
    *("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Permute", "Transpose"),
    *("Select", "Slice", "Clone", "ToCopy", "TBackward"),
)


def _maker(tensor: Any) -> Any:
    """The node that computed a tensor's values."""
    node = tensor.grad_fn
    while node is not None and node.name().startswith(_RESHAPES):
        node = node.next_functions[0][0]
    return node


class TorchMistakes(TorchFunctionMode):  # type: ignore[misc]
    """Watches calls of torch's functions while it is entered."""

    def __init__(self) -> None:
        super().__init__()
        self._found: dict[str, Finding] = {}
        self._squashed_at: dict[Any, Place | None] = {}
        self._normalized_at: dict[Any, Place | None] = {}
        # For each weight: its values at the last backward pass, and the updates since its
        # gradient was last seen empty.
        self._uncleared: dict[Any, tuple[Any, int]] = {}

    @property
    def findings(self) -> list[Finding]:
        """One for each kind of mistake that was seen."""
        return list(self._found.values())

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, tensors = getattr(func, "__name__", "").strip("_"), tensors_in(args, kwargs)
        if name == "backward" and tensors:
            self._check_cleared(tensors[0])
        result = func(*args, **(kwargs or {}))
        if not any(tensor.requires_grad for tensor in tensors):
            return result
        if name in ("softmax", "sigmoid"):
            self._squashed_at[_maker(result)] = current_place()
        if name == "log_softmax":
            self._normalized_at[_maker(result)] = current_place()
        if name in (*_TAKE_LOGITS, "log_softmax"):
            self._check_logits(name, tensors[0])
        if name == "nll_loss":
            self._check_log_probabilities(tensors[0])
        if name == "binary_cross_entropy_with_logits":
            self._check_binary_targets(tensors[1])
        if name in _COMPARISONS and len(tensors) > 1:
            self._check_shapes(*tensors[:2])
        return result

    def _note(self, key: str, finding: Finding) -> None:
        self._found.setdefault(key, finding)

    def _check_logits(self, loss: str, given: Any) -> None:
        values, maker = given.detach().float(), _maker(given)
        sums_to_1 = (
            values.ndim > 1 and values.shape[1] > 1 and (values.sum(1) - 1).abs().max() < 1e-4
        )
        if maker in self._squashed_at or (sums_to_1 and values.min() >= 0):
            squash = "sigmoid" if maker and "Sigmoid" in maker.name() else "softmax"
            evidence = (
                f"the outputs of a {squash} go into {loss}, which takes logits. They lie between "
                "0 and 1, so the loss cannot come near 0 however good the model is."
            )
            place = self._squashed_at.get(maker) or current_place()
            remedy = f"Remove the last {squash}, and give the loss the raw outputs."
            self._note("logits", finding_at(place, "loss_mismatch", evidence, remedy))

    def _check_log_probabilities(self, given: Any) -> None:
        maker = _maker(given)
        if maker in self._normalized_at and given.ndim > 1 and maker._saved_dim == 0:
            sums = given.detach().float().logsumexp(1)
            if sums.numel() and sums.abs().max() > 0.1:
                evidence = "the log_softmax runs over the rows, and not over the classes."
                place, remedy = self._normalized_at[maker], "Give it dim=1."
                self._note("logits", finding_at(place, "loss_mismatch", evidence, remedy))
        if given.numel() and (largest := float(given.detach().max())) > 0.01:
            evidence = (
                f"the loss, nll_loss, takes log-probabilities, which are never above 0, and is "
                f"given values up to {number(largest)}."
            )
            place = self._squashed_at.get(maker) or current_place()
            remedy = "Give cross_entropy the raw outputs, or end the model with log_softmax."
            self._note("logits", finding_at(place, "loss_mismatch", evidence, remedy))

    def _check_binary_targets(self, targets: Any) -> None:
        outside = targets.detach()[(targets < -1e-3) | (targets > 1.001)]
        if len(outside):
            evidence = (
                f"binary cross-entropy takes targets from 0 to 1, and is given "
                f"{number(float(outside[0]))}, so the loss has no floor."
            )
            remedy = "Scale the targets to lie between 0 and 1."
            self._note("targets", finding_at(current_place(), "bad_data", evidence, remedy))

    def _check_shapes(self, first: Any, second: Any) -> None:
        """Pairwise code says what it means, with (n, 1) and (1, n), or compares like with like."""
        output, target = (first, second) if first.requires_grad else (second, first)
        if output.is_leaf or target.requires_grad or output.ndim == target.ndim:
            return
        both = torch.broadcast_shapes(output.shape, target.shape)
        if output.squeeze().shape == target.squeeze().shape and both.numel() > output.numel():
            evidence = (
                f"outputs of shape {tuple(output.shape)} meet targets of shape "
                f"{tuple(target.shape)} and broadcast to {tuple(both)}, so each output is "
                "compared with other rows' targets."
            )
            remedy = "Give them one shape, as with output.view_as(target)."
            self._note("shapes", finding_at(current_place(), "loss_mismatch", evidence, remedy))

    def _check_cleared(self, loss: Any) -> None:
        """Gradients may add up between two updates, and not across them."""
        for weight in _weights_below(loss.grad_fn):
            before, updates = self._uncleared.get(weight, (None, 0))
            if weight.grad is None or weight.grad.is_sparse or not weight.grad.any():
                updates = 0
            elif before is not None and not torch.equal(before, weight):
                updates += 1
            self._uncleared[weight] = weight.detach().clone(), updates
            if updates >= 2:
                evidence = (
                    "the gradients are not cleared between updates, so each backward pass adds "
                    "to those that earlier updates have already used."
                )
                remedy = (
                    "Call optimizer.zero_grad() at each step, for every weight that is trained."
                )
                self._note("stale", finding_at(current_place(), "stale_gradient", evidence, remedy))


def _weights_below(root: Any) -> list[Any]:
    return [node.variable for node in nodes_below(root) if hasattr(node, "variable")]
