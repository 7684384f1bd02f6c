"""How one fit is made by a PyTorch module and its training loop. It needs no JAX."""

import contextlib
import dataclasses
import functools
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from jaxtyping import Float64
from torch.nn.parameter import is_lazy

from jaxstab.hosted import fits, torch_checks, torch_logits
from jaxstab.hosted.fits import FitInputs, FitResult
from jaxstab.hosted.fitters import reads_batch
from jaxstab.hosted.torch_labels import AllChecked, FirstSteps, Form, WrongFormError, forms
from jaxstab.notes import Note

_ROWS_AT_ONCE = 1024  # of a prediction, which bounds the memory of its activations
_SOME_ROWS = slice(8)
_OWN_SEED = Note(
    "build or train sets PyTorch's seed. If that is a constant, every trial has the same draws, "
    "and the results leave out their chance. Remove the call: each trial sets the seed itself.",
    UserWarning,
)


class _StoppedError(Exception):
    """Ends a loop of which a check has seen enough."""


@dataclasses.dataclass(frozen=True)
class TorchFitter:
    """Builds a module, and calls the user's loop on it.

    Attributes:
        logits: Whether the outputs for classes are to be given as logits, or else as they are.
        needs_weights: Whether `train` must be given some, even if the rows have none.
        dtype: PyTorch's default in the user's process, which a worker would not know.
    """

    build: Callable[[], Any]
    train: Callable[..., Any]
    summary: Callable[[Any], Any] | None
    logits: bool
    needs_weights: bool
    dtype: torch.dtype = dataclasses.field(default_factory=torch.get_default_dtype)

    advice: ClassVar[str] = (
        "Let build() make new layers each time, or copy.deepcopy trained ones. Make the optimizer "
        "and any generator inside train, and seed that with int(torch.randint(2**31, ())). On a "
        "GPU, call torch.use_deterministic_algorithms(True) there."
    )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # The first optimizer imports for seconds, which must not count against a time limit.
        torch.optim.SGD([torch.zeros(1)])

    def fit_and_predict(self, inputs: FitInputs) -> tuple[Any, FitResult]:
        """The result's one output is the module's, with classes as logits along the last axis."""
        if is_watched := isinstance(inputs.seed, np.random.Generator):
            seeds = [0, 1]
        else:
            seeds = np.random.SeedSequence(inputs.seed).generate_state(2).tolist()
        with self._own_settings():
            module, step = self._trained(inputs, seeds[0])
            result = FitResult(notes=(_OWN_SEED,) * (torch.initial_seed() != seeds[0]))
            drew = is_watched and _drew_since(seeds[0])
            if inputs.checked and not step.taken:
                step, mistake = self._checked_in_full(inputs, step, seeds[0])
                result = result._replace(mistake=mistake)
            # A loop that returns other layers than it was given may have added its scaling.
            if inputs.checked and not result.mistake and repr(module) == repr(step.module):
                start = functools.partial(self._again, inputs, seeds[0])
                mistake = torch_checks.mistake(
                    start, lambda m, x: _outputs(m, seeds[1], x), _in_arrays(inputs.x), inputs, step
                )
                result = result._replace(mistake=mistake)
            if inputs.size:
                # However long the training was, both fits of a pair then draw alike.
                predict = functools.partial(_outputs, module.eval(), seeds[1])
                output = predict(inputs.probes)
                drew = drew or (is_watched and _drew_since(seeds[1]))
                output, mistake = self._as_read(module, step, output, predict, inputs)
                mistake = result.mistake or mistake or reads_batch(predict, inputs)
                result = result._replace(outputs={"prediction": output}, mistake=mistake)
            if inputs.checked and self.build() is module:
                result = result._replace(mistake=f"build() gives one module twice. {self.advice}")
        if drew:
            inputs.seed.random()
        return (module.eval(), seeds[1]), result

    def summarise(self, fitted: Any) -> Any:
        """By default, the parameters and then the buffers."""
        module, seed = fitted
        if self.summary is not None:
            with self._own_settings():
                _seed(seed)
                return _mapped(_in_numpy, self.summary(module))
        parameters, buffers = (
            {name: _in_numpy(each).astype(float) for name, each in named if not is_lazy(each)}
            for named in (module.named_parameters(), module.named_buffers())
        )
        # An attention mask holds −∞, which is no failure.
        return parameters, {
            name: np.where(np.isinf(b), np.sign(b), b) for name, b in buffers.items()
        }

    def watched(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def width(self) -> int | None:
        """That of the last layer, from a module that is built in this process."""
        with fits.generators_restored(), self._own_settings():
            return _width(self._built())

    @contextlib.contextmanager
    def _own_settings(self) -> Iterator[None]:
        """A fit in the user's process leaves PyTorch as it found it."""
        dtype, threads = torch.get_default_dtype(), torch.get_num_threads()
        with torch.random.fork_rng(range(torch.cuda.device_count())), torch.inference_mode(False):
            try:
                torch.set_default_dtype(self.dtype)
                yield
            finally:
                torch.set_default_dtype(dtype)
                if torch.get_num_threads() != threads:
                    torch.set_num_threads(threads)

    def _built(self) -> torch.nn.Module:
        if not isinstance(module := self.build(), torch.nn.Module):
            raise ValueError(f"build() must return an nn.Module, not a {type(module).__name__}.")
        return module

    def _trained(self, inputs: FitInputs, seed: int) -> tuple[torch.nn.Module, FirstSteps]:
        """With the labels in the first form that the loop's first steps take."""
        if self.needs_weights and inputs.weights is None:
            inputs = inputs._replace(weights=np.ones(len(inputs.positions)))
        errors: dict[str, tuple[Form, Exception]] = {}
        of_numpy, of_random = np.random.get_state(legacy=False), random.getstate()  # noqa: NPY002
        _seed(seed)
        module = self._built()
        for form in forms(inputs, _width(module), recoded=self.logits):
            if errors:  # where a wrong form fails may depend on the rows, and the draws must not
                np.random.set_state(of_numpy)  # noqa: NPY002
                random.setstate(of_random)
                _seed(seed)
                module = self._built()
            step = FirstSteps(module, form, bool(inputs.classes))
            try:
                returned = self._train(module, inputs, step)
                return returned if isinstance(returned, torch.nn.Module) else module, step
            except (RuntimeError, ValueError, IndexError, AssertionError, TypeError) as error:
                if step.taken:
                    raise
                errors.setdefault(str(error), (form, error))
        if len(errors) == 1:
            raise errors.popitem()[1][1]
        tried = (f"With {form}: {text.rstrip('.')}." for text, (form, _) in errors.items())
        raise ValueError(f"train fails on every form of the labels. {' '.join(tried)}")

    def _train(self, module: torch.nn.Module, inputs: FitInputs, step: FirstSteps) -> Any:
        x, (y, options) = _rows(module, inputs.x), step.form.tensors(*_place(module))
        with step:
            return self.train(module, x, y, **options)

    def _checked_in_full(
        self, inputs: FitInputs, unseen: FirstSteps, seed: int
    ) -> tuple[FirstSteps, str | None]:
        """Runs a loop again whose steps could not be followed, and gives any mistake in them."""
        try:
            with AllChecked() as checked:
                step = self._again(inputs, seed, inputs.x, unseen.form)
        except WrongFormError as error:
            return unseen, (
                f"{error} This loop is given its labels as {unseen.form}, since its steps cannot "
                "be followed. Convert them in train, as with y.view_as(output)."
            )
        except RuntimeError:  # under `vmap` a check can read no value
            return unseen, None
        step.regresses |= checked.regresses
        return step, None

    def _again(
        self, inputs: FitInputs, seed: int, x: Any, form: Form, calls: float = np.inf, draw: int = 0
    ) -> FirstSteps:
        """Runs the loop once more, with nothing compiled, for so many calls of the module.

        Each `draw` gives it other random numbers.
        """

        def keep(module: Any, arguments: Any) -> None:
            if step.calls == calls:
                raise _StoppedError
            step.calls += 1
            step.last_step = step.calls if torch.is_grad_enabled() else step.last_step
            if step.calls <= torch_checks.CALLS:
                step.rows.append(np.array(_in_numpy(arguments[0])))

        with fits.generators_restored(), torch.compiler.set_stance("force_eager"):
            _seed(seed + draw)
            np.random.seed([seed, draw])  # noqa: NPY002
            random.seed(f"{seed} {draw}")
            step = FirstSteps(module := self._built(), form, bool(inputs.classes))
            with contextlib.ExitStack() as stack, contextlib.suppress(_StoppedError):
                if calls < np.inf:
                    stack.enter_context(torch.nn.Module.register_forward_pre_hook(module, keep))
                self._train(module, inputs._replace(x=x), step)
        return step

    def _as_read(
        self,
        module: torch.nn.Module,
        step: FirstSteps,
        output: np.ndarray,
        predict: Callable[[Any], np.ndarray],
        inputs: FitInputs,
    ) -> tuple[np.ndarray, str | None]:
        """The output in the form that the labels call for, and any mistake in reading it so."""
        if inputs.y is None or inputs.classes is None:
            mistake = (
                "train reads the module's outputs as logits, but these labels are regression "
                "targets. Give the distribution classes=, or end the module with its sigmoid."
            )
            return output, mistake if step.reads_logits and inputs.y is not None else None
        arrange = functools.partial(torch_logits.by_class, inputs, step.classes_second)
        output = arrange(output)
        if not self.logits:
            return output if inputs.classes > 2 else output[..., -1], None
        some = _mapped(lambda each: each[_SOME_ROWS], _in_arrays(inputs.x))
        link: torch_logits.Link | None = "probability"
        if not (step.reads_probabilities and torch_logits.may_be_chances(output)):
            link = torch_logits.last_function(module, output, lambda: predict(some))
        if link is not None:
            output = torch_logits.undone(link, output, lambda: predict(inputs.probes), arrange)
        mistake = (
            "train fits the module's outputs to the labels 0 and 1, so they are no logits. To "
            "measure them as they are, give Torch logits=False."
        )
        logits = torch_logits.of_second(output) if inputs.classes == 2 else output
        are_no_logits = step.regresses or step.reads_probabilities
        return logits, mistake if are_no_logits and link is None else None


def _outputs(module: torch.nn.Module, seed: int, x: Any) -> Float64[np.ndarray, "m *output"]:
    rows, sizes, parts = _rows(module, x), list[int](), []
    _mapped(lambda each: sizes.append(len(each)), rows)
    _seed(seed)
    with torch.no_grad():
        for start in range(0, sizes[0], _ROWS_AT_ONCE):
            part = module(_mapped(lambda each, at=start: each[at : at + _ROWS_AT_ONCE], rows))
            if not isinstance(part := getattr(part, "logits", part), torch.Tensor):
                raise ValueError(
                    f"The module must return one tensor, and gives a {type(part).__name__}. Let "
                    "it return any others only while self.training."
                )
            parts.append(_in_numpy(part).astype(float))
    # A module that ends in squeeze() drops the axis of a batch of one row.
    is_whole = [each.ndim == parts[0].ndim and each.ndim > 0 for each in parts]
    is_whole[0] &= sizes[0] > 1 or parts[0].shape[:1] == (1,)
    return np.concatenate(
        [p if whole else p[None] for p, whole in zip(parts, is_whole, strict=True)]
    )


def _rows(module: torch.nn.Module, x: Any) -> Any:
    """Copies, in the module's dtype. Tokens are integers, and masks stay masks."""
    x, (dtype, device) = _in_arrays(x), _place(module)
    kinds = torch.nn.Embedding, torch.nn.EmbeddingBag
    embeds = [isinstance(m, kinds) for m in module.modules() if [*m.parameters(recurse=False)]]

    def cast(array: np.ndarray) -> torch.Tensor:
        if array.dtype.kind == "b" and array is not x:
            return torch.tensor(array, device=device)
        is_index = any(embeds) and array.dtype.kind in "iu"
        # A table holds whole numbers as floats, so the first layer must say that they are tokens.
        is_index |= any(embeds[:1]) and array.dtype.kind == "f" and bool((array % 1 == 0).all())
        return torch.tensor(array, dtype=torch.long if is_index else dtype, device=device)

    return _mapped(cast, x)


def _in_arrays(x: Any) -> Any:
    x = x.toarray() if hasattr(x, "toarray") else x
    if not hasattr(x, "shape") or (isinstance(x, np.ndarray) and x.dtype.kind in "biuf"):
        return x
    try:
        are_whole = np.asarray(x).dtype.kind in "iu"
        return np.array(x.astype(np.int64 if are_whole else np.float64), order="C")
    except (TypeError, ValueError):
        raise ValueError(
            "A module takes numbers, and these rows hold text. Encode it first, as read_table does."
        ) from None


def _place(module: torch.nn.Module) -> tuple[torch.dtype, torch.device | None]:
    for each in *module.parameters(), *module.buffers():
        if each.is_floating_point():
            return each.dtype, each.device
    return torch.get_default_dtype(), None


def _width(module: torch.nn.Module) -> int | None:
    return next(
        (m.out_features for m in [*module.modules()][::-1] if hasattr(m, "out_features")), None
    )


def _seed(seed: int) -> None:
    """For each kind of device that is absent, `manual_seed` would format the whole stack."""
    (torch if torch.accelerator.is_available() else torch.default_generator).manual_seed(seed)


def _drew_since(seed: int) -> bool:
    """It may have, on a GPU."""
    seeded = torch.Generator().manual_seed(seed).get_state()
    return torch.cuda.is_initialized() or not torch.equal(torch.get_rng_state(), seeded)


def _in_numpy(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    value = value.detach().cpu().to_dense()
    value = torch.view_as_real(value) if value.is_complex() else value
    return (value.double() if value.is_floating_point() else value).numpy()


def _mapped(function: Callable[..., Any], tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {name: _mapped(function, each) for name, each in tree.items()}
    if isinstance(tree, list | tuple):
        return getattr(type(tree), "_make", type(tree))(_mapped(function, each) for each in tree)
    return function(tree)
