"""What can be read off a scikit-learn estimator before it is fitted. It needs no JAX."""

import functools
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

# The classes of scikit-learn whose `predict` names the first likeliest class of `predict_proba`.
_DECIDE_BY_PROBABILITY = frozenset(
    "AdaBoostClassifier BaggingClassifier BaseDecisionTree BaseLabelPropagation _BaseNB "  # noqa: SIM905
    "CalibratedClassifierCV DiscriminantAnalysisPredictionMixin ForestClassifier "
    "GaussianProcessClassifier GradientBoostingClassifier HistGradientBoostingClassifier "
    "KNeighborsClassifier LinearClassifierMixin MLPClassifier QuadraticDiscriminantAnalysis "
    "VotingClassifier".split()
)
_IN_ANY_ORDER = frozenset(
    "ClusterMixin FastICA LatentDirichletAllocation _BaseNMF _BaseSparseCoding "  # noqa: SIM905
    "_BaseSparsePCA".split()
)
_SORT_LABELS = "sklearn.", "imblearn.", "lightgbm.", "catboost."
_CHANGE_METHODS = "loss", "probability", "voting"  # settings that give or take `predict_proba`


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
    if not all(hasattr(estimator, method) for method in ("fit", "get_params")):
        raise ValueError(
            "estimator must be a scikit-learn estimator with fit, predict and get_params, such as "
            f"Ridge(); got {type(estimator).__name__}. For plain NumPy functions, use "
            "from_functions(fit, predict, host=True)."
        )
    try:
        cloned = clone(estimator)
    except TypeError as error:
        raise ValueError(
            f"{type(estimator).__name__} cannot be copied for each fit: {error}. Open files, locks "
            "and connections in fit, not before."
        ) from error
    for part in parts(cloned):
        if hasattr(part, "_parameter_constraints") and hasattr(part, "_validate_params"):
            part._validate_params()  # raises a ValueError that names the setting
    return cloned


def parts(setting: Any) -> Iterator[Any]:
    """`setting` and all inside it: pipeline steps, splitters, the candidates of a search."""
    if isinstance(setting, type):
        return
    yield setting
    if hasattr(setting, "get_params"):
        setting = setting.get_params(deep=False)
    if isinstance(setting, Mapping | list | tuple):
        for inner in setting.values() if isinstance(setting, Mapping) else setting:
            yield from parts(inner)


def seeded_parts(estimator: Any) -> list[Any]:
    """Those that have a `random_state`, each once."""
    return [*{id(part): part for part in parts(estimator) if _takes_seed(part)}.values()]


def candidates(estimator: Any) -> list[Any]:
    """What a search may fit, if it tries other steps or losses, whose methods can differ."""
    is_open = is_search(estimator) and not hasattr(estimator, "best_estimator_")
    return _candidates(estimator) if is_open and _grid(estimator) else []


@functools.lru_cache(maxsize=16)  # a run asks hundreds of times
def _candidates(search: Any) -> list[Any]:
    from sklearn.base import clone
    from sklearn.model_selection import ParameterGrid

    def that_matter(name: str, tried: list | tuple) -> list[Any]:
        if any(hasattr(each, "fit") for each in tried):  # None takes no weights; "passthrough" does
            return [each for each in tried if each is None or hasattr(each, "fit")]
        return [*tried] if name.endswith(_CHANGE_METHODS) else []

    grid = _grid(search)
    choices = [
        {
            name: that_matter(name, tried)
            for name, tried in settings.items()
            if isinstance(tried, list | tuple)
        }
        for settings in ([grid] if isinstance(grid, Mapping) else grid)
    ]
    choices = [{name: tried for name, tried in each.items() if tried} for each in choices]
    if not any(choices):
        return []
    chosen = clone([*ParameterGrid(choices)], safe=False)
    return [clone(search.estimator).set_params(**each) for each in chosen]


def offers(estimator: Any, *methods: str) -> bool:
    """Whether it will have one of these methods once it is fitted."""
    if is_pipeline(estimator) and _is_sklearns(type(estimator)) and "transform" not in methods:
        return offers(estimator.steps[-1][1], *methods)
    if tried := candidates(estimator):
        return all(offers(each, *methods) for each in tried)
    return any(_has(estimator, method) for method in methods)


def _has(estimator: Any, method: str) -> bool:
    if hasattr(estimator, method):
        return True
    last = _last_step(estimator)
    if getattr(last, "final_estimator", False) is None:  # a stack, which picks its own in `fit`
        return method == "predict" or (method == "predict_proba" and _is_a("classifier", last))
    return False


def classifies(estimator: Any) -> bool:
    if groups_rows(estimator):
        return False
    tagged = any(_is_a("classifier", each) for each in (estimator, _last_step(estimator)))
    return tagged or hasattr(estimator, "predict_proba")


def needs_labels(estimator: Any) -> bool:
    last = _last_step(estimator)
    if classifies(estimator) or _is_a("regressor", last):
        return True
    return bool(getattr(getattr(_tags(last), "target_tags", None), "required", False))


def groups_rows(estimator: Any) -> bool:
    """Whether its predictions are the numbers of clusters, or of a mixture's components."""
    from sklearn.base import ClusterMixin, DensityMixin

    return isinstance(_last_step(estimator), ClusterMixin | DensityMixin)


def detects_outliers(estimator: Any) -> bool:
    """Whether it predicts −1 for an outlier and 1 for any other row, whatever the labels are."""
    return _is_a("outlier_detector", _last_step(estimator))


def takes_unlabelled(estimator: Any) -> bool:
    """Whether it is semi-supervised, and so takes the label −1 for none."""
    kinds = type(_last_step(estimator)).__mro__
    return any(kind.__module__.startswith("sklearn.semi_supervised") for kind in kinds)


def is_pipeline(estimator: Any) -> bool:
    """A setting named `steps` may also be a number of iterations."""
    return isinstance(getattr(estimator, "steps", None), list | tuple)


def is_search(estimator: Any) -> bool:
    return hasattr(estimator, "refit") and hasattr(estimator, "estimator")


def finds_components(estimator: Any) -> bool:
    """Whether it transforms rows into coordinates whose signs and order are its own choice."""
    modules = "sklearn.decomposition", "sklearn.manifold", "sklearn.discriminant_analysis"
    return any(kind.__module__.startswith(modules) for kind in type(_last_step(estimator)).__mro__)


def chooses_features(estimator: Any, signed: bool) -> bool:
    """Whether each fit chooses what its predictor's columns are. Constant ones are no choice.

    Components that come in order of size count only if the weights' signs do.
    """

    def chooses(step: Any) -> bool:
        selects = hasattr(step, "get_support") and type(step).__name__ != "VarianceThreshold"
        learns_words = getattr(step, "vocabulary", ()) is None
        kinds = {kind.__name__ for kind in type(step).__mro__}
        rotates = "FactorAnalysis" in kinds and step.rotation is not None
        unordered = rotates or bool(kinds & _IN_ANY_ORDER)
        return selects or learns_words or unordered or (signed and finds_components(step))

    every = [*parts([estimator, *map(candidates, parts(estimator))])]
    early = [each.steps[:-1] for each in every if is_pipeline(each)]
    eliminates = any(type(each).__name__ in ("RFE", "RFECV") for each in every)
    frozen = {*map(id, parts([each for each in every if type(each).__name__ == "FrozenEstimator"]))}
    return eliminates or any(chooses(each) for each in parts(early) if id(each) not in frozen)


def decides_otherwise(estimator: Any) -> bool:
    """Whether `predict` may name another class than the likeliest. If not, it need not be asked."""
    for each in _predictors(estimator):
        owner = next((kind for kind in type(each).__mro__ if "predict" in vars(kind)), object)
        if not (_is_sklearns(type(each)) and owner.__name__ in _DECIDE_BY_PROBABILITY):
            return True
        if type(each).__name__ == "SGDClassifier":  # whose probabilities reach 0 and 1, and tie
            return True
    return False


def has_margins(estimator: Any) -> bool:
    """Whether its `decision_function` gives a score for each class, and not for each pair.

    In a search where some candidates have only that, the probabilities of the others stand for it.
    """
    shapes = [getattr(each, "decision_function_shape", None) for each in _predictors(estimator)]
    stand_in = () if offers(estimator, "predict_proba") else ("predict_proba",)
    return offers(estimator, "decision_function", *stand_in) and "ovo" not in shapes


def method_of_logits(estimator: Any) -> str | None:
    """The one that may give the scores behind `predict_proba`."""
    if hasattr(_last_step(estimator), "predict_joint_log_proba"):  # naive Bayes
        return "predict_log_proba"
    return "decision_function" if hasattr(estimator, "decision_function") else None


def is_pairwise(estimator: Any) -> bool:
    """Whether its features are kernels or distances to the training rows."""
    if is_pipeline(estimator):
        return is_pairwise(next((s for _, s in estimator.steps if hasattr(s, "fit")), None))
    tagged = getattr(getattr(_tags(estimator), "input_tags", None), "pairwise", False)
    return tagged or any(map(is_pairwise, _wrapped(estimator)))


def is_all_sklearn(estimator: Any) -> bool:
    """Whether it holds no code but that of scikit-learn, whose randomness is known."""
    kinds = (part if inspect.isroutine(part) else type(part) for part in parts(estimator))
    return all(
        _is_sklearns(kind) or getattr(kind, "__module__", None) in ("builtins", "numpy")
        for kind in kinds
    )


def draws_globally(estimator: Any) -> bool:
    """Whether it calls a function without its `random_state`, such as `mutual_info_classif`."""
    functions = filter(inspect.isfunction, parts(estimator))
    return any("random_state" in inspect.signature(each).parameters for each in functions)


def selects_by_type(estimator: Any) -> bool:
    """Whether it picks a frame's columns by their dtypes."""
    names = "dtype_include", "dtype_exclude"
    return any(getattr(part, name, None) is not None for part in parts(estimator) for name in names)


def picks_columns(estimator: Any) -> bool:
    """Whether a step chooses among the columns, and so may need their names or move them."""
    steps = [estimator, *getattr(estimator, "get_params", dict)().values()]
    return any(hasattr(each, "transformers") or hasattr(each, "transformer_list") for each in steps)


def mixes_columns(estimator: Any) -> bool:
    """Whether a step before the last may turn the columns into as many others, as PCA does."""
    if estimator is None:
        return False
    from sklearn.base import OneToOneFeatureMixin
    from sklearn.feature_selection import SelectorMixin
    from sklearn.impute import KNNImputer, SimpleImputer

    parts = [estimator, *getattr(estimator, "get_params", dict)().values()]
    early = [step for each in filter(is_pipeline, parts) for _, step in each.steps[:-1]]
    keeping = OneToOneFeatureMixin | SelectorMixin | SimpleImputer | KNNImputer
    transformers = (step for step in early if hasattr(step, "transform"))
    return picks_columns(estimator) or not all(isinstance(each, keeping) for each in transformers)


def picks_by_position(estimator: Any) -> bool:
    """Whether a setting refers to a column by its number."""

    def is_numbered(columns: Any) -> bool:
        ends = [columns.start, columns.stop] if isinstance(columns, slice) else columns
        return any(np.asarray(each).dtype.kind in "iu" for each in np.asarray(ends, object).flat)

    return any(
        is_numbered(getattr(part, "categorical_features", None))
        or any(is_numbered(each[-1]) for each in getattr(part, "transformers", ()))
        for part in parts(estimator)
    )


def keyed_by_class(estimator: Any) -> bool:
    """Whether a setting, such as `class_weight`, would apply to another class after recoding."""
    return any(
        (isinstance(part, Mapping) and not all(isinstance(key, str) for key in part))
        or (hasattr(part, "get_params") and getattr(part, "constant", None) is not None)
        for part in parts(estimator)
    )


def fitted_labels(estimator: Any) -> frozenset[str]:
    """The text by which a part that is already fitted, as in `FrozenEstimator`, names classes."""
    known = (getattr(part, "__dict__", {}).get("classes_", ()) for part in parts(estimator))
    labels = (label for each in known for label in np.asarray(each, object).flat)
    return frozenset(str(label) for label in labels if isinstance(label, str))


def sorts_labels(estimator: Any) -> bool:
    """Whether it is known to take any labels and to sort them, and no setting names one."""
    options = (getattr(each, "_kwargs", getattr(each, "__dict__", {})) for each in parts(estimator))
    if keyed_by_class(estimator) or any(each.get("pos_label") is not None for each in options):
        return False
    fits = [part.fit for part in parts(estimator) if hasattr(part, "fit") and classifies(part)]
    return all(str(fit.__module__).startswith(_SORT_LABELS) for fit in fits)


def weight_keywords(estimator: Any, wrappers: bool = True) -> tuple[str, ...]:
    """The keywords by which `fit` takes the rows' weights: none unless its predictor does.

    Args:
        estimator: One that needs metadata routing for them says so itself, when it is fitted.
        wrappers: Whether to look inside meta-estimators other than pipelines.
    """
    import sklearn
    from sklearn.utils.validation import has_fit_parameter

    if sklearn.get_config()["enable_metadata_routing"] and _routes(estimator):
        return _routed_keywords(estimator)
    if is_pipeline(estimator):
        steps = [
            [f"{name}__{each}" for each in weight_keywords(step, wrappers)]
            for name, step in estimator.steps
        ]
        return tuple(keyword for step in steps for keyword in step) if steps[-1] else ()
    if not hasattr(estimator, "fit"):
        return ()
    own = ("sample_weight",) * has_fit_parameter(estimator, "sample_weight")
    if not wrappers or inspect.getfullargspec(inspect.unwrap(estimator.fit)).varkw is None:
        return own
    inner = {weight_keywords(each) for each in _wrapped(estimator)}
    if tried := [*map(weight_keywords, candidates(estimator))]:  # one that fails could never win
        inner = {tuple(keyword for keyword in tried[0] if all(keyword in each for each in tried))}
    # Of those that name `sample_weight`, only this one lets the estimator inside it go without.
    if own and type(estimator).__name__ != "CalibratedClassifierCV":
        return own
    if len(inner) != 1:
        return () if inner else own
    return (keywords := inner.pop()) and tuple(dict.fromkeys(own + keywords))


def _routes(estimator: Any) -> bool:
    from sklearn.utils.metadata_routing import MetadataRouter

    try:
        return isinstance(estimator.get_metadata_routing(), MetadataRouter)
    except (AttributeError, NotImplementedError):
        return False


def _routed_keywords(estimator: Any) -> tuple[str, ...]:
    """Under the names that its parts ask for. One that has not said raises, and asks to be told."""
    from sklearn.utils.metadata_routing import get_routing_for_object

    def asked(part: Any) -> Any:
        if not _routes(part):
            routing = get_routing_for_object(part)
            return routing.fit.requests.get("sample_weight", False)
        inner = [part.steps[-1][1]] if is_pipeline(part) else _wrapped(part)
        return all(asked(each) is not False for each in inner)

    names = [asked(part) for part in parts(estimator) if hasattr(part, "fit") and not _routes(part)]
    keywords = [n if isinstance(n, str) else "sample_weight" for n in names if n is not False]
    return tuple(dict.fromkeys(keywords or ["sample_weight"])) if asked(estimator) else ()


def _wrapped(estimator: Any) -> list[Any]:
    """The estimators that a meta-estimator fits on its rows."""
    inner = [getattr(estimator, name, None) for name in ("estimator", "regressor")]
    named = getattr(estimator, "estimators", None)
    inner += [pair[-1] for pair in named if isinstance(pair, tuple)] if type(named) is list else []
    return [each for each in inner if hasattr(each, "fit")]


def _predictors(estimator: Any) -> list[Any]:
    """Those whose `predict` may be the one that it calls. A search can try several."""
    if not _is_sklearns(type(estimator)):
        return [estimator]
    if is_pipeline(estimator):
        return _predictors(estimator.steps[-1][1])
    if (grid := _grid(estimator)) is None:
        return [estimator]
    tried = [part for part in parts(grid) if hasattr(part, "predict")]
    return [each for part in (estimator.estimator, *tried) for each in _predictors(part)]


def _grid(estimator: Any) -> Any:
    return getattr(estimator, "param_grid", getattr(estimator, "param_distributions", None))


def _is_sklearns(code: Any) -> bool:
    return str(getattr(code, "__module__", "")).startswith("sklearn.")


def _last_step(estimator: Any) -> Any:
    from sklearn.pipeline import Pipeline

    if isinstance(estimator, Pipeline):
        return _last_step(estimator.steps[-1][1])
    if is_search(estimator):  # whose own last step may only hold the place of those that it tries
        first = [*candidates(estimator), estimator.estimator][0]
        return _last_step(getattr(estimator, "best_estimator_", first))
    return estimator


def _is_a(kind: str, estimator: Any) -> bool:
    older = getattr(estimator, "_estimator_type", None)
    return (getattr(_tags(estimator), "estimator_type", None) or older) == kind


def _tags(estimator: Any) -> Any:
    try:
        return estimator.__sklearn_tags__()
    except AttributeError:
        return None


def _takes_seed(part: Any) -> bool:
    if hasattr(part, "get_params"):
        return "random_state" in part.get_params(deep=False)
    return hasattr(part, "split") and "random_state" in getattr(part, "__dict__", ())
