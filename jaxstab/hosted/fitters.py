"""How one fit is made by a scikit-learn estimator, and by a pair of functions. It needs no JAX."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float64, Int

from jaxstab.hosted import estimators, folds, selectors
from jaxstab.hosted.fits import FitInputs, FitResult, Output
from jaxstab.stats.logits import are_no_probabilities

_ABSENT = -36.0  # the margin of a class that the sample lacks: the logarithm of 2⁻⁵²
_SURE = 10.0  # the logit beyond which a probability may have lost digits


class _Coding(NamedTuple):
    """The classes that an estimator may be shown, and the label under which it sees each."""

    classes: Int[np.ndarray, " k"]
    labels: np.ndarray


@dataclasses.dataclass(frozen=True)
class EstimatorFitter:
    """Fits a fresh copy of a scikit-learn estimator.

    Attributes:
        seeded: Its parts that have a `random_state`.
        method: The one that predicts.
        keywords: Those of `fit` that take the rows' weights.
        config: What differs from scikit-learn's defaults, which are per thread.
        words: All the text in its settings and its code.
        keyed_by_class: As `estimators.keyed_by_class`.
        sorts_labels: As `estimators.sorts_labels`.
        pairwise: As `estimators.is_pairwise`.
    """

    estimator: Any
    seeded: list[Any]
    summary: Callable[[Any], Any] | None
    method: str
    keywords: tuple[str, ...]
    config: dict[str, Any]
    words: frozenset[str]
    keyed_by_class: bool
    sorts_labels: bool
    pairwise: bool

    def fit_and_predict(self, inputs: FitInputs) -> tuple[Any, FitResult]:
        """In the form that the user gave the rows, or else in a plainer one that it insists on."""
        errors: list[Exception] = []
        inputs = _cut_to_sample(inputs) if self.pairwise else inputs
        with self._configured():
            codings = [*self._codings(inputs)]
            for form in _forms(inputs):
                for coding in codings:
                    try:  # on a copy if a further try may follow, since a fit can change its rows
                        may_retry = len(codings) > 1 or hasattr(form.x, "columns")
                        fitted = self._fit(form.x.copy() if may_retry else form.x, form, coding)
                        found = self._outputs(fitted, form, coding) if inputs.size else None
                        notes = folds.notes(estimators.parts(self.estimator), inputs.groups)
                        mistake = reads_batch(getattr(fitted, self.method, None), form)
                        mistake = mistake or self._gives_scores(fitted, form)
                        return fitted, FitResult(found, notes=notes, mistake=mistake)
                    except Exception as error:
                        errors.append(error)
                        if not isinstance(error, ValueError):
                            break
        raise errors[0]

    def summarise(self, fitted: Any) -> Any:
        assert self.summary is not None
        with self._configured():
            summary = self.summary(fitted)
        return selectors.in_place(summary, fitted) if selectors.renumbers(fitted) else summary

    def watched(self) -> np.random.RandomState:
        return _Shared(0)

    def _gives_scores(self, fitted: Any, inputs: FitInputs) -> str | None:
        if not (inputs.checked and inputs.size and self.method == "predict_proba"):
            return None
        output = np.asarray(fitted.predict_proba(inputs.probes.copy()))
        are_scores = (np.abs(output - 0.5) > 0.501).any()
        return _refusal("predict_proba must give", output) if are_scores else None

    def _configured(self) -> Any:
        import sklearn

        # The settings were validated when the trial was traced, and that is much of a small fit.
        defaults = getattr(sklearn._config, "_global_config", {})
        return sklearn.config_context(
            **defaults | self.config | {"skip_parameter_validation": True}
        )

    def _codings(self, inputs: FitInputs) -> Iterator[_Coding | None]:
        if inputs.classes is None or inputs.y is None:
            yield None
            return
        every, labels = np.arange(inputs.classes), inputs.labels
        is_text = labels is not None and isinstance(labels[0], str | bytes)
        # Text only if it is asked for: scoring="f1" would fail on it, with no more than a warning.
        if is_own := labels is not None and not (is_text and self.words.isdisjoint(labels)):
            yield _Coding(every[: len(labels or ())], np.array(labels))
        names_one = "pos_label" in self.words
        if is_text and not is_own and self.sorts_labels:
            yield _Coding(every, _sorting_alike(labels or ()))
        elif not is_own or (is_text and not names_one):
            yield _Coding(every, every)
        if not names_one and not self.keyed_by_class:  # XGBoost takes only 0, …, k − 1
            held = np.unique(inputs.y)
            if (is_own and not is_text) or held[-1] >= len(held) or len(held) == 1:
                yield _Coding(held, np.arange(len(held)))

    def _fit(self, x: Any, inputs: FitInputs, coding: _Coding | None) -> Any:
        # Copied together, the parts are still those of the estimator.
        estimator, seeded = copy.deepcopy((self.estimator, self.seeded))
        for part, state in zip(seeded, _states(inputs.seed, len(seeded)), strict=True):
            if "random_state" in vars(part):
                part.random_state = state
            else:
                part.set_params(random_state=state)
        y = inputs.y
        if coding is not None and y is not None:
            y = coding.labels[np.searchsorted(coding.classes, y)]
        if inputs.groups is not None:
            folds.keep_together(estimators.parts(estimator), inputs.groups, y)
        options = (
            {} if inputs.weights is None else {key: inputs.weights.copy() for key in self.keywords}
        )
        estimator.fit(x, y, **options)
        return estimator

    def _outputs(self, fitted: Any, inputs: FitInputs, coding: _Coding | None) -> dict:
        margin = "decision_function" if hasattr(fitted, "decision_function") else "predict_proba"
        methods = {"prediction": self.method, "margin": margin, "decision": "predict"}
        predict = functools.cache(lambda method: self._predict(fitted, method, inputs, coding))
        return {
            name: _logits(fitted, predict) if name == "logit" else predict(methods[name])
            for name in inputs.outputs
        }

    def _predict(
        self, fitted: Any, method: str, inputs: FitInputs, coding: _Coding | None
    ) -> np.ndarray:
        """For classes, it has a column for each."""
        # A step with copy=False changes the rows, which the next method must get as they were.
        probes = inputs.probes if inputs.outputs == ("prediction",) else inputs.probes.copy()
        output = getattr(fitted, method)(probes)
        output = np.asarray(output.toarray() if hasattr(output, "toarray") else output)
        if coding is None or inputs.classes is None:
            return output.astype(np.float64)
        shares = np.zeros((inputs.size, inputs.classes))
        if method == "predict":
            shares[:, coding.classes] = output.reshape(inputs.size, 1) == coding.labels
            return shares
        class_of = dict(zip(coding.labels.tolist(), coding.classes.tolist(), strict=True))
        # A class that the sample lacks has no column, or with XGBoost a last, spare one.
        seen = coding.labels if estimators.detects_outliers(fitted) else fitted.classes_
        held = [class_of[each] for each in np.asarray(seen).tolist()]
        if method == "decision_function":
            output = output.reshape(inputs.size, -1)
            if output.shape[1] == 1:  # of the second class against the first
                output = (output * [-0.5, 0.5])[:, : len(held)]
            shares += _ABSENT
        elif output.shape[1] > len(held):
            output = output[:, : len(held)] / output[:, : len(held)].sum(1, keepdims=True)
        shares[:, held] = output
        return shares


@dataclasses.dataclass(frozen=True)
class FunctionFitter:
    """Calls a user's NumPy functions."""

    fit: Callable[..., Any]
    predict: Callable[[Any, Any], Any]
    summary: Callable[[Any], Any] | None

    def fit_and_predict(self, inputs: FitInputs) -> tuple[Any, FitResult]:
        inputs = _in_arrays(inputs) if _is_numeric_frame(inputs.x, plain=False) else inputs
        options = {} if inputs.weights is None else {"weights": inputs.weights}
        model = self.fit(np.random.default_rng(inputs.seed), inputs.x, inputs.y, **options)
        if not inputs.size:
            return model, FitResult()
        output = np.asarray(self.predict(model, inputs.probes), np.float64)
        mistake = reads_batch(functools.partial(self.predict, model), inputs)
        if inputs.classes is not None:
            mistake = mistake or (
                self._gives_scores(model, output, inputs) if inputs.checked else None
            )
            output = _chances(output, inputs)
        outputs: dict[Output, np.ndarray] = {"prediction": output}
        if "logit" in inputs.outputs:
            outputs["logit"] = _logit(output if inputs.classes == 2 else output.clip(0, 1))
        return model, FitResult(outputs, mistake=mistake)

    def _gives_scores(self, model: Any, output: np.ndarray, inputs: FitInputs) -> str | None:
        """Whether it gives scores, such as logits, where probabilities are read."""
        y = inputs.y
        assert y is not None
        if output.shape == (inputs.size, *y.shape[1:], inputs.classes):
            are_scores = (output < -1e-3).any() or (np.abs(output.sum(-1) - 1) > 1e-2).any()
        elif inputs.classes == 2 and y.min() < y.max():
            own = np.asarray(self.predict(model, inputs.x), np.float64).ravel()
            if own.size != (y := y.ravel()).size:
                return None
            are_scores = are_no_probabilities(own, y)
        else:
            return None
        return _refusal("predict must give classes or their", output) if are_scores else None

    def summarise(self, fitted: Any) -> Any:
        return fitted if self.summary is None else self.summary(fitted)

    def watched(self) -> np.random.Generator:
        return np.random.default_rng(0)


class _Shared(np.random.RandomState):
    """A generator that all of an estimator's clones share, so that any draw shows."""

    def __deepcopy__(self, memo: dict) -> "_Shared":
        return self


def _refusal(wanted: str, output: np.ndarray) -> str:
    return (
        f"{wanted} probabilities, but gives numbers from {np.nanmin(output):.3g} to "
        f"{np.nanmax(output):.3g}. If they are logits, return scipy.special.softmax(logits, "
        "axis=-1), or for one a row expit(logits). Divide percentages by 100, and exponentiate "
        "logarithms."
    )


def _sorting_alike(labels: tuple[Any, ...]) -> Int[np.ndarray, " k"]:
    """Numbers that sort as the text does. The second of two is 1, which scorers call positive."""
    ranks = np.argsort(np.argsort(labels))
    return ranks + (len(labels) == 2 and ranks[1] == 0)


def _states(seed: Any, count: int) -> list[Any]:
    if isinstance(seed, _Shared) or not count:
        return [seed] * count
    return (np.random.SeedSequence(seed).generate_state(count) >> 1).tolist()


def _logits(fitted: Any, predict: Callable[[str], np.ndarray]) -> Float64[np.ndarray, "size k"]:
    """The logits of `predict_proba`. For two classes, columns whose difference is the logit.

    Near 0 and 1 those come from the scores behind it, if the estimator shows them.
    """
    if (chances := predict("predict_proba")).shape[1] > 2:
        return _logit(chances.clip(0, 1))
    with np.errstate(divide="ignore"):
        logarithms = np.log(chances)
    rough, method = np.diff(logarithms), estimators.method_of_logits(fitted)
    if method is None or np.abs(rough).max() < _SURE:
        return logarithms
    scores = predict(method)
    one, other = (each.clip(-_SURE, _SURE) for each in (rough, np.diff(scores)))
    return scores if np.allclose(one, other, atol=0.01) else logarithms


def _logit(chances: np.ndarray) -> np.ndarray:
    """NaN for a number that is no probability, unless only rounding has taken it beyond 1."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(chances / np.where(chances < 1 + 1e-7, (1 - chances).clip(0), np.nan))


def reads_batch(predict: Any, inputs: FitInputs) -> str | None:
    """Whether a row's prediction depends on the rows that are predicted with it."""
    if not inputs.checked or inputs.size < 4 or not hasattr(inputs.probes, "shape"):
        return None
    half, probes = inputs.size // 2, inputs.probes
    some = getattr(probes, "iloc", probes)[:half]
    whole, again, part = (np.asarray(predict(rows.copy())) for rows in (probes, probes, some))
    if whole.dtype.kind not in "biuf" or not whole.ndim or part.shape != whole[:half].shape:
        return None
    rounding = 1e-3 * np.abs(np.nan_to_num(whole.astype(float))).max()
    if not np.array_equal(whole, again) or np.allclose(whole[:half], part, 0, rounding):
        return None
    return (
        "predict gives a row another value when other rows are predicted with it. Let it use "
        "nothing of its batch, such as a mean: compute that in fit."
    )


def _cut_to_sample(inputs: FitInputs) -> FitInputs:
    """A precomputed kernel or distance has a column for each row of the table."""
    at = inputs.positions
    if at.min(initial=0) < 0 or at.max(initial=0) >= inputs.x.shape[1]:
        raise ValueError(
            "A precomputed kernel or distance needs a column for each row that is trained on. Give "
            "a square matrix, and change none of its rows."
        )

    def cut(rows: Any) -> Any:
        return rows.to_numpy()[:, at] if hasattr(rows, "columns") else rows[:, at]

    return inputs._replace(x=cut(inputs.x), probes=cut(inputs.probes) if inputs.size else None)


def _forms(inputs: FitInputs) -> Iterator[FitInputs]:
    """A frame of plain numbers is also offered as an array, for code that writes `x[:, 0]`."""
    yield inputs
    if _is_numeric_frame(inputs.x, plain=True):
        yield _in_arrays(inputs)


def _is_numeric_frame(x: Any, plain: bool) -> bool:
    """With `plain`, pandas' own nullable numbers do not count."""
    return hasattr(x, "columns") and all(
        each.kind in "biuf" and (isinstance(each, np.dtype) or not plain) for each in x.dtypes
    )


def _in_arrays(inputs: FitInputs) -> FitInputs:
    def array(rows: Any) -> Any:
        is_frame = hasattr(rows, "columns")
        return np.array(rows.astype(np.float64), order="C") if is_frame else rows

    return inputs._replace(x=array(inputs.x), probes=array(inputs.probes))


def _chances(output: np.ndarray, inputs: FitInputs) -> Float64[np.ndarray, "size *classes"]:
    """With two classes, one number per row. With more, a probability for each."""
    assert inputs.classes is not None
    assert inputs.y is not None
    labels = (inputs.size, *inputs.y.shape[1:])
    if inputs.classes == 2:
        return output[..., 1] if output.shape == (*labels, 2) else output
    if output.shape == labels and np.isin(output, np.arange(inputs.classes)).all():
        return (output[..., None] == np.arange(inputs.classes)).astype(np.float64)
    return output
