"""The bases of the built-in learners: `Learner` itself, and one for models that give scores."""

import abc

from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstab.core.data import Features, Sample
from jaxstab.core.declarations import Declaration
from jaxstab.core.domain import REALS, UNIT, Domain
from jaxstab.core.learner import Learner
from jaxstab.core.loss import Loss, Outputs
from jaxstab.learners.linear.design_matrix import row_by_row
from jaxstab.losses import Logistic

__all__ = ["Learner", "ScoringLearner"]


class ScoringLearner(Learner):
    """Its models give scores, which its training loss turns into predictions."""

    def _declare(self, loss: Loss) -> Declaration:
        predictions = UNIT if loss.reads_scores else REALS
        return Declaration(
            needs_labels=loss.needs_labels,
            reads_weights=True,
            training_loss=loss,
            gives_scores=loss.reads_scores,
            prediction_range=lambda domain: predictions,
        )

    @property
    def declaration(self) -> Declaration:
        """With a check that no subclass's own replaces: `Logistic` scores many classes, but its
        link would not make their probabilities."""
        declared = super().declaration

        def check(domain: Domain, n: int) -> None:
            if domain.multiclass and isinstance(self._loss, Logistic):
                raise ValueError(
                    "To train on, Logistic() takes the labels 0 and 1, but these labels have "
                    f"{domain.classes} classes. Use CrossEntropy(), or for numbers Squared()."
                )
            declared.check(domain, n)

        is_logistic = isinstance(declared.training_loss, Logistic)
        return declared.replace(check=check) if is_logistic else declared

    @property
    def _loss(self) -> Loss:
        """The loss whose link turns its scores into predictions."""
        loss = self.declare().training_loss
        assert loss is not None
        return loss

    @abc.abstractmethod
    def _scores(
        self, params: PyTree, x: Features, key: PRNGKeyArray | None
    ) -> Float[Array, "n *output"]: ...

    def predict(self, model: PyTree, x: Features) -> Float[Array, "n *output"]:
        return self._loss.link(self._scores(model, x, None))

    def outputs(self, model: PyTree, rows: Sample) -> Outputs:
        def scores(x: Features) -> Float[Array, "n *output"]:
            return self._scores(model, x, None)

        is_linear = self.declare().hypotheses is not None
        return self._loss.outputs(row_by_row(scores, rows) if is_linear else scores(rows.x))
