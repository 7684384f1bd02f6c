"""What can be read off a scikit-learn estimator before it is fitted. It needs no JAX."""

from collections.abc import Iterator, Mapping
from typing import Any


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


def offers(estimator: Any, method: str) -> bool:
    """Whether it will have this method once it is fitted."""
    if hasattr(estimator, method):
        return True
    last = _last_step(estimator)
    if getattr(last, "final_estimator", False) is None:  # a stack, which picks its own in `fit`
        return method == "predict" or (method == "predict_proba" and _is_a("classifier", last))
    return False


def classifies(estimator: Any) -> bool:
    if groups_rows(estimator):
        return False
    return _is_a("classifier", estimator) or hasattr(estimator, "predict_proba")


def needs_labels(estimator: Any) -> bool:
    last = _last_step(estimator)
    if classifies(estimator) or _is_a("regressor", last):
        return True
    return bool(getattr(getattr(_tags(last), "target_tags", None), "required", False))


def groups_rows(estimator: Any) -> bool:
    """Whether its predictions are the numbers of clusters, or of a mixture's components."""
    from sklearn.base import ClusterMixin, DensityMixin

    return isinstance(_last_step(estimator), ClusterMixin | DensityMixin)


def finds_components(estimator: Any) -> bool:
    """Whether it transforms rows into coordinates whose signs and order are its own choice."""
    modules = "sklearn.decomposition", "sklearn.manifold", "sklearn.discriminant_analysis"
    return any(kind.__module__.startswith(modules) for kind in type(_last_step(estimator)).__mro__)


def has_own_threshold(estimator: Any) -> bool:
    kinds = (kind.__name__ for part in parts(estimator) for kind in type(part).__mro__)
    return "BaseThresholdClassifier" in kinds


def selects_by_type(estimator: Any) -> bool:
    """Whether it picks a frame's columns by their dtypes."""
    names = "dtype_include", "dtype_exclude"
    return any(getattr(part, name, None) is not None for part in parts(estimator) for name in names)


def picks_columns(estimator: Any) -> bool:
    """Whether a step chooses among the columns, and so may need their names or move them."""
    steps = [estimator, *getattr(estimator, "get_params", dict)().values()]
    return any(hasattr(each, "transformers") or hasattr(each, "transformer_list") for each in steps)


def keyed_by_class(estimator: Any) -> bool:
    """Whether a setting, such as `class_weight`, would apply to another class after recoding."""
    return any(
        (isinstance(part, Mapping) and not all(isinstance(key, str) for key in part))
        or (hasattr(part, "get_params") and getattr(part, "constant", None) is not None)
        for part in parts(estimator)
    )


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


def _last_step(estimator: Any) -> Any:
    from sklearn.pipeline import Pipeline

    if isinstance(estimator, Pipeline):
        return _last_step(estimator.steps[-1][1])
    if hasattr(estimator, "refit") and hasattr(estimator, "estimator"):  # a search
        return _last_step(estimator.estimator)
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
