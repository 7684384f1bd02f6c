"""A scikit-learn estimator's side outside JAX: its copies, its requests and its failures."""

import collections
import copy
import dataclasses
import functools
import pickle
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxstab.hosted.fits import Job, Template, UnloadableError
from jaxstab.hosted.packing import packed
from jaxstab.hosted.pool import POOL
from jaxstab.identity import source
from jaxstab.identity.digests import digest
from jaxstab.identity.settings import Settings

_MESSAGES_KEPT = 3
_FAILURES: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)


class Blueprint:
    """An estimator as it is now. Whatever becomes of the original, this stays the same.

    Args:
        estimator: What to copy.
        processes: Whether other processes may fit it.
    """

    def __init__(self, estimator: Any, processes: bool) -> None:
        clone = checked_clone(estimator)
        seeded = {id(part): part for part in _parts(clone) if _takes_seed(part)}
        # Copied together, the parts are still those of the estimator in each further copy.
        self._template: Template = copy.deepcopy((clone, list(seeded.values())))
        self._processes, self._name = processes, _name_of(estimator)
        self._reading = source.read(self._template)
        self._warned: set[str] = set()

    def __reduce__(self) -> tuple:
        return Blueprint, (self._template[0], self._processes)

    def __hash__(self) -> int:
        return hash(self._reading.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Blueprint) and (
            (self._reading, self._processes) == (other._reading, other._processes)
        )

    def answer(self, jobs: list[Job]) -> list[np.ndarray | None]:
        """Each job's predictions, or None if its fit failed."""
        try:
            answers, caught = POOL.answer(self._template, self._packed, jobs)
        except UnloadableError as error:
            self._packed = self._stay_here(error)
            answers, caught = POOL.answer(self._template, None, jobs)
        for warning in caught:
            self._warn_once(warning)
        for message in (each for each in answers if isinstance(each, str)):
            _FAILURES[self._name][textwrap.shorten(message, 300, placeholder=" …")] += 1
        return [None if isinstance(each, str) else each for each in answers]

    @functools.cached_property
    def _packed(self) -> bytes | None:
        """It holds the user's code as it is now, which a worker's own import would not give."""
        if not self._processes:
            return None
        if self._reading.imports:
            return self._stay_here("its code imports a module of yours inside a function")
        try:
            return packed(self._template)
        except ValueError as error:
            return self._stay_here(error.__cause__)

    def _stay_here(self, cause: object) -> bytes | None:
        advice = (
            f"Other processes cannot fit this estimator, so its fits run one at a time: {cause}."
        )
        self._warn_once(RuntimeWarning(advice))
        return None

    def _warn_once(self, warning: Warning) -> None:
        if str(warning) not in self._warned and len(self._warned) < _MESSAGES_KEPT:
            self._warned.add(str(warning))
            warnings.warn(warning, stacklevel=1)


@dataclasses.dataclass(frozen=True)
class Predictions:
    """A request to fit and then predict, given the seed, the probes, x, y and any weights.

    Attributes:
        keywords: Those of `fit` that take the weights.
        classes: As in `Job`, like `method`.
    """

    blueprint: Blueprint
    keywords: tuple[str, ...]
    classes: int | None
    method: str
    shape: tuple[int, ...]
    dtype: str

    @property
    def arity(self) -> int:
        return 4 + bool(self.keywords)

    @property
    def result(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.shape, np.dtype(self.dtype))

    @staticmethod
    def answer_all(asked: Sequence[tuple["Predictions", list[np.ndarray]]]) -> list[np.ndarray]:
        """Requests that differ only in their probes share one fit, and one call of `predict`."""
        fits: dict[Blueprint, dict[tuple, list[int]]] = collections.defaultdict(dict)
        for place, (request, (seed, _, *rows)) in enumerate(asked):
            fit = request.classes, request.method, *(each.tobytes() for each in (seed, *rows))
            fits[request.blueprint].setdefault(fit, []).append(place)
        answers = [np.full(request.shape, np.nan) for request, _ in asked]
        for blueprint, groups in fits.items():
            jobs = [_job([asked[place] for place in places]) for places in groups.values()]
            for places, found in zip(groups.values(), blueprint.answer(jobs), strict=True):
                for place in places if found is not None else ():
                    answers[place], found = np.split(found, [len(answers[place])])  # type: ignore[arg-type, type-var]
        return answers


def failure_messages(estimator: Any) -> list[str]:
    """The commonest errors that its fits have raised since this was last asked."""
    failures = _FAILURES.pop(_name_of(estimator), collections.Counter())
    return [message for message, _ in failures.most_common(_MESSAGES_KEPT)]


def classifies(estimator: Any) -> bool:
    from sklearn.base import is_classifier

    tagged = any(hasattr(estimator, tag) for tag in ("__sklearn_tags__", "_estimator_type"))
    return (tagged and is_classifier(estimator)) or hasattr(estimator, "predict_proba")


class _Watched(np.random.RandomState):
    """A generator that all of an estimator's clones share, so that any draw shows."""

    def __deepcopy__(self, memo: dict) -> "_Watched":
        return self


def ignores_seed(estimator: Any, x: np.ndarray, y: np.ndarray) -> bool:
    """Whether fitting and predicting draw nothing. Many take a `random_state` and never use it."""
    clone, watched = checked_clone(estimator), _Watched(0)
    for part in [part for part in _parts(clone) if _takes_seed(part)]:
        part.random_state = watched
    before = pickle.dumps((watched.get_state(), np.random.get_state()))  # noqa: NPY002
    with warnings.catch_warnings(action="ignore"):  # the real fits give them
        try:
            clone.fit(x, y).predict(x[:1])
        except Exception:  # it wants a number for a seed, or fails as the real fits will report
            return False
    return before == pickle.dumps((watched.get_state(), np.random.get_state()))  # noqa: NPY002


def has_own_threshold(estimator: Any) -> bool:
    kinds = (kind.__name__ for part in _parts(estimator) for kind in type(part).__mro__)
    return "BaseThresholdClassifier" in kinds


def groups_rows(estimator: Any) -> bool:
    """Whether its predictions are the numbers of clusters, or of a mixture's components."""
    from sklearn.base import ClusterMixin, DensityMixin
    from sklearn.pipeline import Pipeline

    if isinstance(estimator, Pipeline):
        return groups_rows(estimator.steps[-1][1])
    if hasattr(estimator, "refit") and hasattr(estimator, "estimator"):  # a search
        return groups_rows(estimator.estimator)
    return isinstance(estimator, ClusterMixin | DensityMixin)


def weight_keywords(estimator: Any) -> tuple[str, ...]:
    """The keywords by which `fit` takes the rows' weights: none unless its predictor does."""
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import has_fit_parameter

    if not isinstance(estimator, Pipeline):
        return ("sample_weight",) if has_fit_parameter(estimator, "sample_weight") else ()
    steps = [
        [f"{name}__{each}" for each in weight_keywords(step)] for name, step in estimator.steps
    ]
    return tuple(keyword for step in steps for keyword in step) if steps[-1] else ()


def _job(alike: list[tuple[Predictions, list[np.ndarray]]]) -> Job:
    request, (seed, _, x, y, *weights) = alike[0]
    probes = np.concatenate([arrays[1] for _, arrays in alike])
    options = dict.fromkeys(request.keywords, *weights)
    return Job(seed, x, y, options, probes, request.classes, request.method)


def _name_of(estimator: Any) -> str:
    return digest(Settings()(estimator))


def checked_clone(estimator: Any) -> Any:
    try:
        from sklearn.base import clone
    except ImportError as error:
        raise ImportError(
            'Sklearn needs scikit-learn. Install it: pip install "jaxstab[sklearn]"'
        ) from error
    if isinstance(estimator, type):
        name = estimator.__name__
        raise ValueError(f"estimator is the class {name}; call it: {name}(…).")
    if not all(hasattr(estimator, method) for method in ("fit", "predict", "get_params")):
        raise ValueError(
            "estimator must be a scikit-learn estimator with fit, predict and get_params, such as "
            f"Ridge(); got {type(estimator).__name__}. End a pipeline with a predictor."
        )
    try:
        cloned = clone(estimator)
    except TypeError as error:
        raise ValueError(
            f"{type(estimator).__name__} cannot be copied for each fit: {error}. Open files, locks "
            "and connections in fit, not before."
        ) from error
    for part in _parts(cloned):
        if hasattr(part, "_parameter_constraints") and hasattr(part, "_validate_params"):
            part._validate_params()  # raises a ValueError that names the setting
    return cloned


def _parts(setting: Any) -> Iterator[Any]:
    """`setting` and all inside it: pipeline steps, splitters, the candidates of a search."""
    if isinstance(setting, type):
        return
    yield setting
    if hasattr(setting, "get_params"):
        setting = setting.get_params(deep=False)
    if isinstance(setting, Mapping | list | tuple):
        for inner in setting.values() if isinstance(setting, Mapping) else setting:
            yield from _parts(inner)


def _takes_seed(part: Any) -> bool:
    if hasattr(part, "get_params"):
        return "random_state" in part.get_params(deep=False)
    return hasattr(part, "split") and "random_state" in getattr(part, "__dict__", ())
