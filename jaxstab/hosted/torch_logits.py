"""A PyTorch classifier's logits, also if it ends in probabilities or their logarithms."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from jaxtyping import Float64

from jaxstab.hosted.fits import FitInputs

Link = Literal["probability", "log-probability"]
_ByClass = Float64[np.ndarray, "m *label outputs"]  # one output, or one for each class

_LEAST_CHANCE = 2.0**-52  # as in the log loss
_MOST_CHANCE = 1 + 1e-2  # with rounding, or the ε that a module adds for a logarithm
_SHOVE = 100.0  # of a parameter, which takes any output that has no bounds out of [0, 1]


def by_class(inputs: FitInputs, classes_second: bool, output: np.ndarray) -> _ByClass:
    assert inputs.y is not None
    label, classes = inputs.y.shape[1:], inputs.classes
    if output.shape[1:] == (classes, *label) and (classes_second or output.shape[-1] != classes):
        return np.moveaxis(output, 1, -1)
    if output.shape[1:] == (*label, classes):
        return output
    if classes == 2 and output[0].size == np.prod(label):
        return output.reshape(len(output), *label, 1)
    raise ValueError(
        f"The module gives outputs of shape {output.shape[1:]} for a row, and the labels name "
        f"{classes} classes. It must give one for each class, or for two classes just one."
    )


def may_be_chances(output: _ByClass) -> bool:
    return not ((output < 0) | (output > _MOST_CHANCE)).any()


def last_function(
    module: torch.nn.Module, output: _ByClass, some_outputs: Callable[[], np.ndarray]
) -> Link | None:
    """What the outputs are, if no logits.

    Logits too may all lie in [0, 1]. Only probabilities stay there when any parameter is moved far.
    A log-softmax needs no telling, since its outputs are logits.
    """
    if may_be_chances(output):
        link, low, high = "probability", 0.0, _MOST_CHANCE
    elif output.shape[-1] == 1 and not (output > 0).any():
        link, low, high = "log-probability", -np.inf, 0.0
    else:
        return None
    generator = torch.Generator().manual_seed(0)
    for parameter in ([*module.parameters()] or [*module.buffers()])[::-1]:
        if torch.nn.parameter.is_lazy(parameter) or not parameter.is_floating_point():
            continue
        own = parameter.data
        shove = _SHOVE * torch.randn(own.shape, generator=generator, device="cpu").to(own)
        try:
            for parameter.data in own + shove, own - shove:
                if ((moved := some_outputs()) < low).any() or (moved > high).any():
                    return None
        finally:
            parameter.data = own
    return link  # type: ignore[return-value]


def undone(
    link: Link, output: _ByClass, predict: Callable[[], Any], arrange: Callable[[Any], _ByClass]
) -> _ByClass:
    """The logits. Rounded probabilities lose large ones, so they are read before the link."""
    from scipy import special

    chances = output if link == "probability" else np.exp(output)
    is_single = output.shape[-1] == 1
    with _Links() as seen:
        shape = predict().shape
    if seen.inputs and sum(each.size for each in seen.inputs) == output.size:
        logits = arrange(np.concatenate([each.ravel() for each in seen.inputs]).reshape(shape))
        again = special.expit(logits) if is_single else special.softmax(logits, -1)
        if np.allclose(again, chances, 0, 4 * seen.rounding):
            return logits
    logarithms = np.log(np.maximum(chances, _LEAST_CHANCE))
    return logarithms - np.log(np.maximum(1 - chances, _LEAST_CHANCE)) if is_single else logarithms


def of_second(logits: _ByClass) -> Float64[np.ndarray, "m *label"]:
    """Of the second of two classes. NaN where it is not finite, since the fit has diverged."""
    if logits.shape[-1] == 2:
        logits = np.diff(logits)
        logits[logits == 0] = -1e-30  # `argmax` gives a tie to the first class
    return np.where(np.isfinite(logits), logits, np.nan)[..., 0]


class _Links(torch.overrides.TorchFunctionMode):
    """Keeps the input of each sigmoid or softmax whose result the module goes on to return."""

    def __init__(self) -> None:
        super().__init__()
        self.inputs, self.rounding = list[np.ndarray](), 0.0
        self._last: torch.Tensor | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if args and name.endswith(("sigmoid", "softmax", "expit")):
            self._last, self.rounding = args[0], torch.finfo(args[0].dtype).eps
        elif name == "numpy" and self._last is not None:  # the end of a batch
            self.inputs.append(self._last.detach().cpu().double().numpy())
            self._last = None
        return func(*args, **(kwargs or {}))
