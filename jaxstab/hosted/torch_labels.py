"""Finds the form in which a PyTorch loop takes its labels, by watching its first steps.

Cross-entropy takes integers. Other losses take floats in the shape of the output, which one loop
squeezes and another does not. In the wrong shape they may broadcast, and train on in silence.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from jaxstab.hosted.fits import FitInputs

_REGRESSIONS = ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss")
_DIFFERENCES = (*_REGRESSIONS, "sub", "__rsub__")  # with those of a loss that is written out
_LINKS = ("exp", "expm1", "sigmoid", "softplus", "tanh")
_OF_CLASSES = ("cross_entropy", "nll_loss")
_OF_LOGITS = ("cross_entropy", "binary_cross_entropy_with_logits")


class WrongFormError(ValueError):
    """The loop would train wrongly on labels in this form, and PyTorch would let it."""


class Form(NamedTuple):
    """The labels and the weights, as they are to be given.

    Attributes:
        values: How many of the labels' values a loop must take, to show that this is its coding.
    """

    y: np.ndarray | None
    whole: bool
    weights: np.ndarray | None
    values: int = 1

    def __str__(self) -> str:
        return f"{'integers' if self.whole else 'floats'} of shape {getattr(self.y, 'shape', ())}"

    def tensors(self, dtype: torch.dtype, device: Any) -> tuple[Any, dict[str, torch.Tensor]]:
        """The labels, and the keywords of `train`."""
        y, weights = (
            None if each is None else torch.tensor(each, dtype=kind, device=device)
            for each, kind in ((self.y, torch.long if self.whole else dtype), (self.weights, dtype))
        )
        return y, {} if weights is None else {"weights": weights}


def forms(inputs: FitInputs, width: int | None, recoded: bool) -> Iterator[Form]:
    """The likeliest first, for a module whose last layer has this `width`.

    Unless classes may be `recoded` as the user's own labels, they are 0, 1, 2, ….
    """
    y, weights, labels = inputs.y, inputs.weights, inputs.labels
    if y is None:
        yield Form(None, False, weights)
        return
    codings, kinds, values = [y], [False], 1
    if inputs.classes:
        kinds = [False, True] if width == 1 else [True, False]
    if recoded and labels is not None and not isinstance(labels[0], str | bytes):
        # A margin loss on 0 and 1 would raise nothing, whereas `FirstSteps` sees a wrong −1.
        codings.insert(0 if labels == (-1, 1) else 1, np.array(labels)[y])
        values = len(np.unique(y))
    for coded, whole in itertools.product(codings, kinds):
        yield Form(coded, whole, weights, values)
        if y.ndim == 1:
            yield Form(coded[:, None], whole, weights, values)
            if weights is not None:
                yield Form(coded[:, None], whole, weights[:, None], values)


class FirstSteps:
    """Follows what a loop does with a module's outputs, until it has learnt from the labels.

    It raises `WrongFormError` in the loop, if they are in a form that would train wrongly.

    Attributes:
        taken: Whether it has.
        regresses: Whether the outputs themselves were fitted to zeros and ones.
        reads_logits: Whether they were given to a loss that takes logits.
        reads_probabilities: Whether they were given to one that takes a probability for each row.
        classes_second: Whether the loss found the classes along their second axis.
        targets: The values to which a loss set the outputs themselves.
        link: The name of a function, such as exp, that the loop applied to them.
        rows: What the module was first called with, if a check keeps that.
        calls: Then, how often it was called.
        last_step: And the number of the last call with gradients, from 1.
    """

    def __init__(self, module: torch.nn.Module, form: Form, has_classes: bool) -> None:
        self.taken = self.regresses = self.classes_second = False
        self.reads_logits = self.reads_probabilities = False
        self.form, self._has_classes, self._output = form, has_classes, torch.empty(0)
        self.module, self.targets, self.rows = module, set[float](), list[np.ndarray]()
        self.calls = self.last_step = 0
        self.link: str | None = None
        self._values = dict[str, set[float]]()  # by operation, of operands with a number a row
        # The layers too, for a loop that calls `forward` or a method of its own.
        self._modules, self._hooks = [*_layers(module), module], list[Any]()

    def __enter__(self) -> "FirstSteps":
        def hook(module: Any, arguments: Any, output: Any) -> Any:  # which a deep copy leaves as is
            return self._followed(output)

        # TorchScript's own method refuses, although a call from Python runs the hooks.
        self._hooks = [torch.nn.Module.register_forward_hook(each, hook) for each in self._modules]
        return self

    def __exit__(self, *_: Any) -> None:
        self._output = torch.empty(0)
        while self._hooks:
            self._hooks.pop().remove()

    def met(self, classes: int) -> tuple[int, bool]:
        """How many classes the loss told apart, and whether as 0, 1, 2, … or as ±1."""
        seen, usual = self._values.values(), ({*range(classes)}, {-1, 1})
        return min(classes, len(next(iter(seen), ()))), any(each in usual for each in seen)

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
        self.regresses, self.link = False, None  # what was done to an earlier layer's is no loss
        self._output = output.detach().as_subclass(torch.Tensor)
        return _followed_by(self, output)

    def _reached(self, gradient: torch.Tensor) -> None:
        """A step may be on no labels, as in pretraining, or on a batch that lacks a class."""
        y, values = self.form.y, next(iter(self._values.values()), None)
        if values is None:
            self.taken = y is None or y.size > len(y) or self.form.whole
        else:
            self.taken = len(values) >= self.form.values
        if self.taken:
            self.__exit__()

    def see(self, name: str, own: torch.Tensor, other: torch.Tensor) -> None:
        """An operation on a tensor that comes of the outputs, and on one that does not."""
        if name == "cross_entropy" and other.ndim == 2 and other.shape == own.shape:
            other = other.argmax(1)  # of one-hot labels
        is_by_row = other.numel() == (self._output.shape or (1,))[0]
        if is_by_row or (name in _OF_CLASSES and not other.is_floating_point()):
            self._values.setdefault(name, set()).update(other.unique().tolist())
        if own.data_ptr() != self._output.data_ptr():
            return
        is_difference = name in _DIFFERENCES and other.shape == own.shape
        is_loss = name in _REGRESSIONS or name in _OF_CLASSES or "binary_cross" in name
        if (is_by_row and is_loss) or (is_difference and not self._has_classes):
            self.targets.update(other.unique().tolist())
        if name == "cross_entropy" and self._output.shape[1:] == (1,) and self._has_classes:
            raise WrongFormError("cross_entropy needs an output for each class, and is given one.")
        if name in _REGRESSIONS and self._has_classes and own.numel() > other.numel():
            raise _broadcast(name, own, other)
        if is_difference:
            self.regresses |= _are_bits(other)
        self.reads_logits |= name in _OF_LOGITS
        self.reads_probabilities |= name == "binary_cross_entropy" and is_by_row
        is_as_given = own.shape == self._output.shape and own.stride() == self._output.stride()
        self.classes_second |= name in _OF_CLASSES and is_as_given

    def see_function(self, name: str, own: torch.Tensor, result: torch.Tensor) -> None:
        """Clamped outputs are on the outputs' scale, so a loss of them says what those are."""
        if own.data_ptr() != self._output.data_ptr() or own.numel() != self._output.numel():
            return
        if name in _LINKS:
            self.link = name
        elif result.numel() == own.numel():
            self._output = result.detach().reshape(self._output.shape)


class AllChecked(torch.overrides.TorchFunctionMode):
    """Checks every operation of a loop that `FirstSteps` cannot follow. That is slow.

    Attributes:
        regresses: Whether numbers that are no probabilities were fitted to zeros and ones.
    """

    regresses = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__name__", "") in _REGRESSIONS:
            own, other = sorted(_tensors(args, kwargs or {})[:2], key=lambda t: not t.requires_grad)
            if other.shape[1:] in ((), (1,)) and _are_bits(other):
                self.regresses |= bool(((own < 0) | (own > 1)).any())
        return _checked(func, args, kwargs or {})


class _Followed(torch.Tensor):
    """A tensor that shows each operation to a `FirstSteps`, as do those computed from it."""

    step: FirstSteps

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():  # as PyTorch's manual has it
            tensors = _tensors(args, kwargs := kwargs or {})
            steps = (getattr(each, "step", None) for each in (*tensors, *_listed(args)))
            if (step := next(filter(None, steps), None)) is None or step.taken:
                return func(*args, **kwargs)
            name = getattr(func, "__name__", "")
            if sorted(followed := [isinstance(each, cls) for each in tensors[:2]]) == [False, True]:
                own, other = tensors[:2] if followed[0] else tensors[1::-1]
                if not other.requires_grad:
                    step.see(name, own, other)
            result = _checked(func, args, kwargs)
            name = "exp" if name == "poisson_nll_loss" and kwargs.get("log_input") else name
            if name in _LINKS or name.startswith(("clamp", "clip")):
                step.see_function(name, tensors[0], result)
            if type(result) is tuple:  # of `chunk` or `unbind`
                return tuple(_passed_on(step, each) for each in result)
            return _passed_on(step, result)


def _checked(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Its result, unless it sets each row against every row or takes labels out of its range."""
    name, tensors = getattr(func, "__name__", ""), _tensors(args, kwargs)
    crossed = [
        (own, other)
        for own, other in itertools.permutations(tensors, 2)
        if own.requires_grad and not other.requires_grad and own.ndim != other.ndim
        if 1 < own.numel() == other.numel() == len(own) == len(other)
    ]
    if crossed and (name.endswith("_loss") or name == "dist"):  # whose result shows nothing
        raise _broadcast(name, *crossed[0])
    if name.startswith("binary_cross_entropy") and ((tensors[1] < 0) | (tensors[1] > 1)).any():
        raise WrongFormError(f"{name} takes labels from 0 to 1. Give the distribution classes=2.")
    result = func(*args, **kwargs)
    first = result[0] if crossed and isinstance(result, tuple) else result
    if crossed and isinstance(first, torch.Tensor) and first.numel() == len(crossed[0][0]) ** 2:
        raise _broadcast(name, *crossed[0])
    return result


def _are_bits(labels: torch.Tensor) -> bool:
    return bool(((labels == 0) | (labels == 1)).all())


def _broadcast(name: str, own: torch.Tensor, other: torch.Tensor) -> WrongFormError:
    return WrongFormError(
        f"{name} would broadcast outputs of shape {tuple(own.shape)} against labels of shape "
        f"{tuple(other.shape)}."
    )


def _layers(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    for child in module.children():
        is_container = isinstance(child, torch.nn.ModuleList | torch.nn.ModuleDict)
        yield from _layers(child) if is_container else [child]


def _tensors(args: Any, kwargs: dict[str, Any]) -> list[torch.Tensor]:
    return [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor)]


def _listed(args: Any) -> Any:
    """The tensors of `cat` or `stack`."""
    return args[0] if args and isinstance(args[0], list | tuple) else ()


def _passed_on(step: FirstSteps, result: Any) -> Any:
    goes_on = not step.taken and type(result) is torch.Tensor and result.requires_grad
    return _followed_by(step, result) if goes_on else result


def _followed_by(step: FirstSteps, tensor: torch.Tensor) -> _Followed:
    followed = tensor.as_subclass(_Followed)
    followed.step = step
    return followed
