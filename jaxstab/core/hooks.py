"""The fields of a learner's declaration, as attributes that a subclass may override one by one."""

from typing import Any

from jaxtyping import Array, Bool

from jaxstab.core.asking import asked_once
from jaxstab.core.declarations import Declaration, Dependence
from jaxstab.core.domain import Domain, Range
from jaxstab.core.model import Model
from jaxstab.core.overrides import outdated

_SILENT = Declaration()


class _Declared:
    """Reads the field of the same name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, learner: "Hooks | None", owner: type) -> Any:
        return getattr(_SILENT if learner is None else learner.declare(), self._name)


class Hooks:
    """Each reads `declare()`. One that a subclass overrides takes its place in `declaration`."""

    predicts: Any = _Declared()
    events: Any = _Declared()
    training_loss: Any = _Declared()
    hypotheses: Any = _Declared()
    iterations: Any = _Declared()
    statistic: Any = _Declared()

    def declare(self) -> Declaration:
        """What this learner says about itself. A wrapper gives its learner's `declaration`."""
        return _SILENT

    @property
    @asked_once
    def declaration(self) -> Declaration:
        """`declare()`, with any hook that is overridden in place. Everything else reads this."""
        classes = type(self).__mro__
        own = {name for kind in classes[: classes.index(Hooks)] for name in vars(kind)}
        changes = {name: getattr(self, name) for name in (own | vars(self).keys()) & _AS_NAMED}
        if "mechanism" in own:
            changes["dependence"] = self.mechanism
        if "largest_norm" in own or "largest_norm" in vars(self):
            changes["largest_norm"] = lambda: self.largest_norm
        declared = self.declare()
        if outdated(type(self), "declare", ["fit", "predict", "outputs"]):
            # Its parent's theorems, exact risks and ranges were for the parent's own code.
            kept: dict[str, Any] = {"prediction_range": _SILENT.prediction_range}
            if not outdated(type(self), "declare", ["fit"]):
                kept |= {"iterations": declared.iterations, "largest_norm": declared.largest_norm}
            declared = declared.wrapped(**kept)
        return declared.replace(**changes) if changes else declared

    def check(self, domain: Domain, n: int) -> None:
        self.declare().check(domain, n)

    def prediction_range(self, domain: Domain) -> Range:
        return self.declare().prediction_range(domain)

    def diagnose(self, model: Model) -> dict[str, Bool[Array, ""]]:
        return self.declare().diagnose(model)

    def mechanism(self, domain: Domain, n: int) -> Dependence | None:
        return self.declare().dependence(domain, n)

    @property
    def largest_norm(self) -> float:
        return self.declare().largest_norm()


_AS_NAMED = vars(Hooks).keys() & vars(_SILENT).keys() - {"largest_norm"}
