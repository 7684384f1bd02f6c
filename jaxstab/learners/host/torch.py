"""A PyTorch module and its training loop as a learner."""

import importlib.util
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import equinox as eqx
from jaxtyping import Array, Int

from jaxstab import checks
from jaxstab.core.data import Features
from jaxstab.core.declarations import Declaration
from jaxstab.core.domain import REALS, UNIT, Domain
from jaxstab.core.loss import Outputs
from jaxstab.core.model import Fitted
from jaxstab.hosted.pickled import PickledEstimator, checked_time_limit
from jaxstab.hosted.rows import RowFormat
from jaxstab.learners.host.learner import HostLearner, Training
from jaxstab.losses import CrossEntropy, Logistic
from jaxstab.models.signatures import is_torch_module

if TYPE_CHECKING:
    from jaxstab.hosted.torch_fitter import TorchFitter


class Torch(HostLearner):
    """A PyTorch module, trained by your own loop on the host.

    Each fit seeds PyTorch, `random` and NumPy's global generator from the trial, so the two fits of
    a pair share their start, their shuffles and their dropout. It predicts in evaluation mode. For
    classes the module gives one output a class, or for two classes just one: logits, probabilities
    or their logarithms. Models are compared by their parameters, with their buffers as state.

    Args:
        build: `build()` gives a new `nn.Module`.
        train: `train(module, x, y)` trains it in place. `x` has the module's dtype and device, but
            tokens for an embedding are integers. Classes are 0, 1, 2, …, but labels of ±1 stay so
            unless the loss refuses them. `y` has the dtype and shape that the loss takes: a loop
            whose first steps fail is started again with the next. If it has a parameter
            `weights`, that is given the rows' weights.
        summary: `summary(module)` gives what to compare, in place of the parameters.
        logits: False for a module that is fitted to class labels as numbers, as by the squared
            error. Classes are then always 0, 1, 2, …, and its outputs are the predictions.
        processes: Whether to fit in worker processes, as `Sklearn` does, each with one thread.
        time_limit: The seconds that one fit may take, as for `Sklearn`.

    Examples:
        >>> import torch
        >>> def train(module, x, y):
        ...     optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
        ...     for rows in torch.randperm(len(x)).split(8):
        ...         optimizer.zero_grad()
        ...         torch.nn.functional.cross_entropy(module(x[rows]), y[rows]).backward()
        ...         optimizer.step()
        >>> learner = js.learners.Torch(lambda: torch.nn.Linear(3, 2), train)
        >>> experiment = js.Experiment(learner, js.distributions.GaussianClasses(3), n=64)
        >>> js.run(experiment, js.measures.Stability(), trials=8)["prediction_change"].value < 0.05
        True
    """

    build: Callable[[], Any] = eqx.field(static=True)
    train: Callable[..., Any] = eqx.field(static=True)
    summary: Callable[[Any], Any] | None = eqx.field(
        default=None, static=True, kw_only=True, repr=False
    )
    logits: bool = eqx.field(default=True, static=True, kw_only=True, repr=False)
    processes: bool = eqx.field(default=True, static=True, kw_only=True, repr=False)
    time_limit: float | None = eqx.field(
        default=None, static=True, kw_only=True, repr=False, metadata={"named": False}
    )

    def __post_init__(self) -> None:
        if importlib.util.find_spec("torch") is None:
            raise ImportError('Torch needs PyTorch. Install it: pip install "jaxstab[torch]"')
        if is_torch_module(self.build) and not isinstance(self.build, type):
            raise ValueError(
                "build must be a function that gives a new module, such as lambda: Net(…). To "
                "start each fit from this one's weights, give lambda: copy.deepcopy(module)."
            )
        _require_callable("build", self.build, "build()", 0, {})
        weights = {"weights": None} if self._takes_weights() else {}
        _require_callable("train", self.train, "train(module, x, y)", 3, weights)
        if self.summary is not None:
            _require_callable("summary", self.summary, "summary(module)", 1, {})
        self.logits = checks.flag("logits", self.logits)
        self.processes = checks.flag("processes", self.processes)
        self.time_limit = checked_time_limit(self.time_limit, self.processes)

    def declare(self) -> Declaration:
        return self._declared(
            gives_scores=self.logits,
            summary=self._summary,
            check=self._check,
            prediction_range=lambda domain: UNIT if domain.classes and self.logits else REALS,
        )

    def _outputs(
        self, model: Training, x: Features, ids: Int[Array, " m"] | None, whole: bool
    ) -> Outputs:
        y, domain = model.rows.y, model.rows.domain
        shape: tuple[Any, ...] | None = None
        if y is not None:
            shape = (*y.shape[1:], domain.classes) if domain.multiclass else y.shape[1:]
        output = self._asker(model, x, ids, shape)("prediction")
        if y is None or not (domain.classes and self.logits):
            return Outputs(output)
        return (CrossEntropy() if domain.multiclass else Logistic()).outputs(output)

    def _summary(self, model: Training) -> Fitted:
        summary = super()._summary(model)
        if self.summary is not None:
            return summary
        return summary._replace(parameters=Fitted(*summary.parameters))

    def _fitter(self) -> "TorchFitter":
        from jaxstab.hosted.torch_fitter import TorchFitter  # which imports PyTorch

        needs_weights = _default_weights(self.train) is inspect.Parameter.empty
        return TorchFitter(self.build, self.train, self.summary, self.logits, needs_weights)

    def _pickled(self, domain: Domain) -> PickledEstimator:
        return PickledEstimator(self._fitter(), self.processes, self.time_limit)

    def _form(self, x: Features, domain: Domain) -> RowFormat:
        return RowFormat.of(x, domain, None, flat=False)

    def _classes(self, domain: Domain) -> int | None:
        return domain.classes

    def _takes_weights(self) -> bool:
        default = _default_weights(self.train)
        return default is None or default is inspect.Parameter.empty

    def _check(self, domain: Domain, n: int) -> None:
        """An output for each of the labels' values makes them classes."""
        if domain.classes or not (domain.whole_labels and self.logits and domain.labels.width):
            return
        width = self._fitter().width()
        if width in (domain.labels.width + 1, domain.labels.high + 1):
            raise ValueError(
                f"The module has {width} outputs, but these labels are read as regression targets. "
                f"Give the distribution classes={width}, or if they are, give Torch logits=False."
            )


def _default_weights(train: Any) -> Any:
    """That of its parameter `weights`, or False. Weights that it brings are not the rows'."""
    try:
        return inspect.signature(train).parameters["weights"].default
    except (KeyError, TypeError, ValueError):
        return False


def _require_callable(name: str, given: Any, call: str, count: int, keywords: dict) -> None:
    checks.function(name, given, call)
    try:
        inspect.signature(given).bind(*range(count), **keywords)
    except TypeError as error:
        raise ValueError(
            f"{name} is called as {call}, but {error}. Bind its other arguments with a lambda."
        ) from None
    except ValueError:  # it has no signature
        pass
