"""Finds the form in which a PyTorch loop takes its labels, by watching its first step.

Cross-entropy takes integers. Other losses take floats in the shape of the output, which one loop
squeezes and another does not. In the wrong shape they may broadcast, and train on in silence.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from jaxstab.hosted.fits import FitInputs

_DIFFERENCES = ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "sub", "__rsub__")
_OF_LOGITS = ("cross_entropy", "binary_cross_entropy_with_logits")


class Form(NamedTuple):
    """The labels and the weights, as they are to be given."""

    y: np.ndarray | None
    whole: bool
    weights: np.ndarray | None

    def __str__(self) -> str:
        return f"{'integers' if self.whole else 'floats'} of shape {getattr(self.y, 'shape', ())}"

    def tensors(self, dtype: torch.dtype, device: Any) -> tuple[Any, dict[str, torch.Tensor]]:
        """The labels, and the keywords of `train`."""
        y, weights = (
            None if each is None else torch.tensor(each, dtype=kind, device=device)
            for each, kind in ((self.y, torch.long if self.whole else dtype), (self.weights, dtype))
        )
        return y, {} if weights is None else {"weights": weights}


def forms(inputs: FitInputs, width: int | None) -> Iterator[Form]:
    """The likeliest first, for a module whose last layer has this `width`."""
    y, weights, labels = inputs.y, inputs.weights, inputs.labels
    if y is None:
        yield Form(None, False, weights)
        return
    codings, kinds = [y], [False]
    if inputs.classes:
        kinds = [False, True] if width == 1 else [True, False]
    if labels is not None and not isinstance(labels[0], str | bytes):
        # A margin loss on 0 and 1 would raise nothing, whereas `FirstStep` sees a wrong −1.
        codings.insert(0 if labels == (-1, 1) else 1, np.array(labels)[y])
    for coded, whole in itertools.product(codings, kinds):
        yield Form(coded, whole, weights)
        if y.ndim == 1:
            yield Form(coded[:, None], whole, weights)
            if weights is not None:
                yield Form(coded[:, None], whole, weights[:, None])


class FirstStep:
    """Follows what a loop does with a module's outputs, until a gradient reaches them.

    It raises `ValueError` in the loop, if the labels are in a form that would train wrongly.

    Attributes:
        taken: Whether a gradient has.
        regresses: Whether the outputs themselves were fitted to zeros and ones.
        reads_logits: Whether they were given to a loss that takes logits.
        classes_second: Whether that loss found the classes along their second axis.
    """

    def __init__(self, module: torch.nn.Module) -> None:
        self.taken = self.regresses = self.reads_logits = self.classes_second = False
        self._output = torch.empty(0)
        # The children too, for a loop that calls `forward` or a method of its own.
        self._modules, self._hooks = [*module.children(), module], list[Any]()

    def __enter__(self) -> "FirstStep":
        def hook(module: Any, arguments: Any, output: Any) -> Any:  # which a deep copy leaves as is
            return self._followed(output)

        hookable = (each for each in self._modules if not isinstance(each, torch.jit.ScriptModule))
        self._hooks = [each.register_forward_hook(hook) for each in hookable]
        return self

    def __exit__(self, *_: Any) -> None:
        self._output = torch.empty(0)
        while self._hooks:
            self._hooks.pop().remove()

    def _followed(self, output: Any) -> Any:
        if torch.compiler.is_compiling() or not self._hooks:
            return None
        if type(output) not in (torch.Tensor, _Followed) or not output.requires_grad:
            return None
        try:
            output.data_ptr()
        except RuntimeError:  # inside a transformation of `torch.func`, or sparse
            return None
        output.register_hook(self._reached)
        self.regresses = False  # what was done to an earlier layer's outputs is no loss
        self._output = output.detach().as_subclass(torch.Tensor)
        return _followed_by(self, output)

    def _reached(self, gradient: torch.Tensor) -> None:
        self.taken = True
        self.__exit__()

    def see(self, name: str, own: torch.Tensor, other: torch.Tensor) -> None:
        """An operation on a tensor that comes of the outputs, and on one that does not."""
        rows = own.numel()
        pairs_all = rows > 1 and {own.shape, other.shape} == {(rows,), (rows, 1)}
        if pairs_all and (name.endswith("_loss") or name in (*_DIFFERENCES, "mul", "add")):
            raise ValueError(
                f"{name} would broadcast shapes {tuple(own.shape)} and {tuple(other.shape)}, and "
                "so set each row's output against every row's label."
            )
        if name.startswith("binary_cross_entropy") and not ((other >= 0) & (other <= 1)).all():
            raise ValueError(f"{name} takes labels from 0 to 1. Give the distribution classes=2.")
        if own.data_ptr() == self._output.data_ptr():
            if name in _DIFFERENCES and other.shape == own.shape:
                self.regresses |= bool(((other == 0) | (other == 1)).all())
            self.reads_logits |= name in _OF_LOGITS
            is_as_given = own.shape == self._output.shape and own.stride() == self._output.stride()
            self.classes_second |= name in ("cross_entropy", "nll_loss") and is_as_given


class _Followed(torch.Tensor):
    """A tensor that shows each operation to a `FirstStep`, as do those computed from it."""

    step: FirstStep

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():  # as PyTorch's manual has it
            given = [*args, *(kwargs or {}).values()]
            tensors = [each for each in given if isinstance(each, torch.Tensor)]
            steps = (getattr(each, "step", None) for each in (*tensors, *_listed(args)))
            step = next(filter(None, steps), None)
            followed = [isinstance(each, cls) for each in tensors[:2]]
            if step is not None and not step.taken and sorted(followed) == [False, True]:
                own, other = tensors[:2] if followed[0] else tensors[1::-1]
                if not other.requires_grad:
                    step.see(getattr(func, "__name__", ""), own, other)
            result = func(*args, **(kwargs or {}))
            goes_on = step is not None and not step.taken and type(result) is torch.Tensor
            return _followed_by(step, result) if goes_on and result.requires_grad else result  # type: ignore[arg-type]


def _listed(args: Any) -> Any:
    """The tensors of `cat` or `stack`."""
    return args[0] if args and isinstance(args[0], list | tuple) else ()


def _followed_by(step: FirstStep, tensor: torch.Tensor) -> _Followed:
    followed = tensor.as_subclass(_Followed)
    followed.step = step
    return followed
