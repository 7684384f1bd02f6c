"""Each warning that a question issues is in its result's text, its HTML and its saved file."""

import html
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxstab as js

D, L, M, Z = js.distributions, js.learners, js.measures, js.designs
SAID = "The <b> learner has something to say."
X = np.sin(np.arange(60.0) ** 2).reshape(30, 2)
TABLE = D.Table(X, X[:, 0] / 2 + 0.5, replace=True)


class Flawed(L.Learner):
    """The mean label, with a note of its own. One fit in thirty fails."""

    def fit(self, key, sample):
        return jnp.where(jax.random.uniform(key) < 1 / 30, jnp.nan, sample.y.mean()) * jnp.ones(2)

    def predict(self, model, x):
        return jnp.full(len(x), model[0])

    def declare(self):
        return (
            super()
            .declare()
            .replace(
                notes=lambda domain, n: [js.Note(SAID, UserWarning)],
                prediction_range=lambda domain: js.Range(0, 1),
            )
        )


EXPERIMENT, CHANGE = js.Experiment(Flawed(), TABLE, 10, js.losses.Squared()), M.Stability(4)


def refit(design, **options):
    return js.refit(Flawed(), (TABLE.x, TABLE.y), design, 200, seed=1, **options)


def swept(folder):
    js.sweep(EXPERIMENT, CHANGE, {"n": [10]}, 200, out=folder)
    return js.load(folder)


QUESTIONS = {
    "run": lambda _: js.run(EXPERIMENT, CHANGE, 200),
    "certificate": lambda _: js.certify(EXPERIMENT, CHANGE, "prediction_change", at_most=0.5),
    "family": lambda _: js.worst_over(EXPERIMENT, [TABLE], CHANGE, 200),
    "refits": lambda _: refit(Z.Bootstrap()),
    "optimism": lambda _: refit(Z.Bootstrap()).optimism(),
    "selection": lambda _: refit(Z.Bootstrap()).selection(),
    "sweep": swept,
    "precision": lambda _: js.run(EXPERIMENT, CHANGE, 200, precision=1e-9),
    "comparison": lambda _: js.compare([Flawed(), L.Mean()], TABLE, 10, CHANGE, 200),
    "seed variance": lambda _: refit(Z.Seeds(), at=(TABLE.x, TABLE.y)).seed_variance(),
    "influence": lambda _: js.influence(Flawed(), (TABLE.x, TABLE.y), trials=100),
    "bias and variance": lambda _: js.bias_variance(EXPERIMENT, 200),
    "output law": lambda _: js.output_law(EXPERIMENT, 200),
    "worst case": lambda _: js.worst_case(EXPERIMENT, rounds=2, trials=200),
    "replicable": lambda _: js.make_replicable(EXPERIMENT, 0.5, trials=500),
    "sample size": lambda _: js.sample_size(
        EXPERIMENT, CHANGE, "prediction_change", above=0.2, at_most=0.5, trials=200
    ),
}


@pytest.mark.quick_cases(*range(8))
@pytest.mark.parametrize("kind", QUESTIONS)
def test_every_warning_is_in_the_text_the_html_and_the_file(kind, tmp_path):
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = QUESTIONS[kind](tmp_path / "sweep")
    issued = {str(each.message) for each in caught}
    assert SAID in issued
    assert kind == "sample size" or js.FailedTrialsWarning in {each.category for each in caught}
    result.save(tmp_path / "saved")
    loaded = js.load(tmp_path / "saved")
    assert loaded.notes == result.notes
    assert "<b>" not in result.to_html()
    for each in result, loaded:
        for shown in " ".join(each.notes), str(each), html.unescape(each.to_html()):
            assert [text for text in issued if text not in " ".join(shown.split())] == []
    assert " ".join(str(result).split()).count(SAID) == 1


def test_a_frame_that_is_read_from_refits_has_their_notes():
    with pytest.warns() as caught:
        frame = refit(Z.Bootstrap()).out_of_bag()
    assert {str(each.message) for each in caught} <= set(frame.attrs["notes"])
