"""A number that may be wrong comes with a warning, and one that is right comes with none."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxstab as js
from jaxstab import learners, losses, measures
from jaxstab.distributions import LinearGaussian, Table
from jaxstab.engine.plan import Plan
from jaxstab.engine.program import Program
from jaxstab.perturbations import RemoveOne
from jaxstab.sweeps.grid.cells import CellSetup
from tests import references

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(0)
UNIFORM, NORMAL = RNG.random(4000), RNG.normal(size=(400, 3))


def mean_of(labels, n=50, **options):
    return js.Experiment(learners.Mean(), Table(UNIFORM, labels, replace=True), n, **options)


def constant(fit, **declared):
    return learners.from_functions(fit, lambda m, x: jnp.full(len(x), m), **declared)


def test_one_wrong_label_is_within_both_intervals_though_no_trial_met_it(tmp_path):
    y = np.where(np.arange(4000) == 17, 2000, UNIFORM)
    truth, experiment = np.abs(y[:, None] - y).mean() / 50, mean_of(y)
    results = [js.run(experiment, measures.Stability(1), seed=seed) for seed in range(5)]
    missed = next(each for each in results if each.samples["prediction_change"].max() < 0.02)
    assert truth in missed["prediction_change"]
    low, high = missed["prediction_change"].guaranteed
    assert low < truth < high < 0.01 * 2000 / 50  # it rests on the theorem's range
    assert "approximate" in str(missed)
    assert f"{high:.3g}]" in missed.to_html()
    sure = js.run(experiment, measures.Stability(1), seed=missed.seed, intervals="guaranteed")
    assert (sure["prediction_change"].low, sure["prediction_change"].high) == (low, high)
    assert "approximate" not in str(sure)
    axes = {"seed": [missed.seed]}
    js.sweep(experiment, measures.Stability(1), axes, out=tmp_path, intervals="guaranteed")
    assert js.load(tmp_path).to_rows()[0]["high"] == pytest.approx(high)


def test_a_range_that_is_only_assumed_guarantees_nothing():
    learner = constant(lambda key, x, y: y.mean())
    experiment = dataclasses.replace(mean_of(UNIFORM), learner=learner)
    assert js.run(experiment, measures.Stability(1), 99)["prediction_change"].guaranteed is None
    told = js.run(experiment, measures.Stability(1), 99, ranges={"prediction_change": (0, 0.02)})
    assert told["prediction_change"].guaranteed[1] < 0.02
    assumed = js.certify(experiment, measures.Stability(1), "prediction_change", at_most=0.5)
    assert assumed.answer == "undecided"
    assert "prediction_range" in assumed.caveat


def test_a_heavy_tail_leaves_the_interval_open():
    learner = constant(lambda key, x, y: y[0] / y[1])
    with pytest.warns(RuntimeWarning, match="tail of prediction_change.* too heavy"):
        result = js.run(js.Experiment(learner, LinearGaussian(1), 2), measures.Stability(1))
    change = result["prediction_change"]  # of Cauchy variables, so its mean is infinite
    assert 0 <= change.low < change.value < change.high == np.inf


def test_a_false_declaration_breaks_its_bound_loudly(tmp_path):
    learner = constant(lambda key, x, y: y.mean(), prediction_range=(0, 1), stability=0.001)
    experiment = dataclasses.replace(mean_of(UNIFORM), learner=learner)
    with pytest.warns(RuntimeWarning, match="BOUND BROKEN: prediction_change"):
        result = js.run(experiment, measures.Stability(1), 200)
    assert result.notes[0].startswith("BOUND BROKEN")
    assert result["prediction_change"].guaranteed is None
    with pytest.warns(RuntimeWarning, match="BOUND BROKEN.* at n = 50"):
        js.sweep(experiment, measures.Stability(1), {"n": [50]}, 200)


def test_vector_labels_keep_to_their_bound():
    x = NORMAL / np.linalg.norm(NORMAL, axis=1, keepdims=True)
    table = Table(x, RNG.choice([-1.0, 1.0], (400, 100)), replace=True)
    result = js.run(
        js.Experiment(learners.Ridge(50.0, intercept=False), table, 50),
        measures.ParameterChange(),
        99,
    )
    bound = result.bound("parameter_change").value
    assert bound / 10 < result.samples["parameter_change"].max() <= bound


def test_vector_labels_of_two_classes_have_the_same_bound():
    tables = (Table(np.ones(9), np.eye(9), True, classes=classes) for classes in (None, 2))
    experiments = (
        js.Experiment(learners.Ridge(10.0, intercept=False), table, 20) for table in tables
    )
    amounts, classes = (js.bounds.applicable(e, [measures.ParameterChange()]) for e in experiments)
    assert amounts == classes


@pytest.mark.parametrize(
    "base", [learners.Ridge(intercept=False), learners.Mean(), learners.KNN(1)]
)
def test_a_swept_learner_brings_its_own_loss_unless_one_was_chosen(base):
    swept = {"learner": learners.LogisticRegression(0.1, intercept=False)}
    for chosen, used in (None, losses.Logistic()), (losses.Squared(), losses.Squared()):
        experiment = js.Experiment(base, js.distributions.GaussianClasses(2), 30, chosen)
        assert CellSetup(experiment, (), 0).at(swept).experiment.loss == used


@pytest.mark.slow
def test_what_an_analysis_reports_is_no_part_of_its_model():
    fixed = js.adaptive.from_functions(lambda key, oracle: jnp.ones(2), lambda w, x: x @ w > 0)
    experiment = js.Experiment(js.adaptive.Analysis(fixed), js.distributions.GaussianClasses(2), 20)
    result = js.run(experiment, [measures.Replicability(), measures.ParameterChange()], 20)
    assert (result["replicability"].value, result["parameter_change"].value) == (1, 0)


@pytest.mark.parametrize("scale", [3e6, 1e-5])
@pytest.mark.slow
def test_ridge_keeps_a_small_column(scale):
    x, y = NORMAL[:, :2] * [1, scale], NORMAL[:, :2].sum(1) + 0.1 * NORMAL[:, 2]
    experiment = js.Experiment(learners.Ridge(intercept=False), Table(x, y, replace=True), 200)
    result = js.run(experiment, [measures.Gap(), measures.ExcessRisk()], 20)
    best = np.square(x @ references.ridge(x, y, 0, False)[0] - y).mean()
    assert result["risk"].value - result["excess_risk"].value == pytest.approx(best, rel=1e-3)
    assert best < result["risk"].value < 1.05 * best


@pytest.mark.slow
def test_an_excess_allows_for_the_solver():
    data = js.distributions.LogisticSphere(2)
    experiment = js.Experiment(learners.LogisticRegression(1e-9, intercept=False), data, 300)
    found = js.run(experiment, measures.ExcessRisk(), 50)["excess_train_risk"]
    assert found.low <= 0 < found.high


@pytest.mark.parametrize("chosen", [None, "bfloat16"])
def test_a_users_product_is_traced_at_the_highest_precision_unless_chosen(chosen):
    learner = learners.from_functions(lambda key, x, y: y @ x, lambda w, x: x @ w)
    recipe = Plan.of(
        js.Experiment(learner, LinearGaussian(3), 9), measures.ParameterChange()
    ).recipe
    with jax.default_matmul_precision(chosen):
        program = Program.of(recipe)
    text = program.trace().loop(4).lower(*program.trace().arguments()).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products) == (chosen is None)


@dataclasses.dataclass
class Plain:
    value: object


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (Plain, lambda model: model.value),
        (lambda value: lambda: value, lambda model: model()),
        (lambda value: (jnp.zeros(2), {"deep": Plain([value])}), lambda m: m[1]["deep"].value[0]),
    ],
)
def test_a_model_that_cannot_be_compared_is_refused(pack, unpack):
    learner = learners.from_functions(
        lambda key, x, y: pack(y.mean()), lambda model, x: jnp.full(len(x), unpack(model))
    )
    for measure in measures.Replicability(), measures.ParameterChange():
        with pytest.raises(ValueError, match="cannot be compared"):
            js.run(js.Experiment(learner, LinearGaussian(1), 20), measure, 9)
    with pytest.raises(js.testing.ContractError, match="cannot be compared"):
        js.testing.check_learner(learner, LinearGaussian(1))


def test_a_key_that_is_learned_is_part_of_the_model():
    learner = learners.from_functions(
        lambda key, x, y: jax.random.fold_in(key, jnp.int32(1e6 * jnp.abs(y[0]))),
        lambda model, x: jax.random.normal(model) + x[:, 0],
    )
    result = js.run(js.Experiment(learner, LinearGaussian(1), 2), measures.Replicability(), 50)
    assert result["replicability"].value == 0


def test_a_model_that_is_its_rows_is_labelled_so():
    experiment = js.Experiment(learners.KNN(1), LinearGaussian(1), 5)
    with pytest.warns(UserWarning, match="training rows") as caught:
        result = js.run(experiment, measures.Replicability(), 9)
    assert len(caught) == 1
    assert result["replicability"].kind == "lower bound"
    with pytest.raises(ValueError, match="no parameters to compare"):
        js.run(experiment, measures.ParameterChange(), 9)


@pytest.mark.slow
def test_advice_fits_the_cause():
    def note(learner):
        with pytest.warns(js.FailedTrialsWarning) as caught:
            js.run(js.Experiment(learner, LinearGaussian(2), 20), measures.Gap(9), 40)
        return str(caught[0].message)

    assert "learning rate" in note(learners.GD(losses.Squared(), 50, 10.0))
    rarely_outside = note(constant(lambda key, x, y: y.mean(), prediction_range=(-0.3, 0.3)))
    assert "prediction_range" in rarely_outside
    assert "learning rate" not in rarely_outside


@pytest.mark.slow
def test_a_mistake_that_fails_every_trial_raises_at_once():
    learner, done = constant(lambda key, x, y: 2 + y.mean()), []
    experiment = js.Experiment(learner, js.distributions.GaussianClasses(1), 9, losses.Logistic())
    with pytest.raises(ValueError, match=r"Every trial fails.*Logistic.*probabilities"):
        js.run(experiment, measures.Gap(9), 10**6, progress=lambda count, _: done.append(count))
    assert max(done, default=0) < 32


def test_scikit_learn_is_scored_as_it_scores_itself():
    from sklearn.cluster import KMeans
    from sklearn.metrics import log_loss
    from sklearn.pipeline import make_pipeline
    from sklearn.tree import DecisionTreeClassifier

    x, y = NORMAL[:, :1].astype(np.float32), 1 * (NORMAL[:, :2].sum(1) > 0)
    tree = learners.Sklearn(DecisionTreeClassifier(), processes=False)
    experiment = js.Experiment(tree, Table(x, y, replace=True), 30, losses.Logistic())
    result = js.run(experiment, measures.Gap(), 2)
    rows = np.asarray(result.replay(0).sample.ids)
    theirs = log_loss(y, DecisionTreeClassifier().fit(x[rows], y[rows]).predict_proba(x))
    assert result.samples["risk"][0] == pytest.approx(theirs, rel=1e-5)
    assert js.Experiment(tree, Table(x, np.arange(400) % 3), 30).domain.classes == 3
    with pytest.raises(ValueError, match="classes=400"):
        js.Experiment(tree, Table(x, np.arange(400)), 30)
    clustering = js.Experiment(learners.Sklearn(make_pipeline(KMeans(2))), Table(x, y), 30)
    with pytest.raises(ValueError, match="number of a cluster"):
        js.run(clustering, measures.Gap())


@pytest.mark.slow
def test_a_change_of_exactly_the_threshold_is_not_above_it():
    experiment = js.Experiment(learners.KNN(100), js.distributions.GaussianClasses(2), 200)
    result = js.run(experiment, measures.Stability(16), 50)
    assert result.tail("max_prediction_change", above=0.01).value == 0
    assert result.tail("max_prediction_change", at_least=0.01).value > 0.5


def test_a_difference_of_exactly_the_tolerance_is_within_it():
    experiment = js.Experiment(learners.Mean(), js.distributions.RandomBits(1), 10)
    found = js.run(experiment, measures.Replicability(tolerance=0.1), 20_000)
    assert references.z_score(found.samples["replicability"], 520_676 / 2**20) < 4


@pytest.mark.parametrize("loss", [losses.Logistic(), losses.CrossEntropy(), losses.Hinge()])
def test_a_tiny_score_keeps_its_decision(loss):
    scores, y = jnp.array([-1e-9, 1e-9, 0]), jnp.array([0, 1, 1])
    assert not losses.ZeroOne()(loss.link(scores), y).any()
    assert not losses.ZeroOne()(losses.CrossEntropy().link(1e-9 * jnp.eye(3)), jnp.arange(3)).any()


@pytest.mark.slow
def test_bags_keep_a_confident_mistake_at_its_size():
    x, y = np.repeat([-1, 1, 1.5], [50, 50, 2]), np.repeat([0, 1, 0], [50, 50, 2])
    bagged = learners.Bagged(learners.GD(losses.Logistic(), 1, 40.0), bags=2)
    narrow, wide = (
        js.run(js.Experiment(bagged, Table(x, y, True), 60, dtype=dtype), measures.Gap(), 9)
        for dtype in ("float32", "float64")
    )
    np.testing.assert_allclose(narrow.samples["risk"], wide.samples["risk"], rtol=1e-3)


def test_heavy_rows_are_not_missed_by_the_test_rows():
    y = 1 * (np.arange(20_000) < 20)
    zero = constant(lambda key, x, y, weights: jnp.zeros(()))
    experiment = js.Experiment(zero, Table(y, y, weights=1 + 998 * y), 5)
    assert references.z_score(js.run(experiment, measures.Gap(), 99).samples["risk"], 0.5) < 4
    for few in measures.Gap(1024), measures.Stability(200):
        assert "uneven" in Plan.of(experiment, few).recipe.notes()[0]


@pytest.mark.slow
def test_the_rows_that_stay_keep_their_dropout_masks():
    model, data = js.models.MLP([8], dropout=0.5), js.distributions.GaussianClasses(2)
    experiment = js.Experiment(learners.GD(losses.Logistic(), 20, 0.5, model=model), data, 100)
    ends = [measures.ParameterChange(RemoveOne(at), prefix=f"{at}_") for at in (0, 99)]
    first, last = js.run(experiment, ends, 200).samples.values()
    assert references.z_score(first - last, 0) < 4  # rows are exchangeable
    shuffled = learners.SGD(losses.Logistic(), 5, 0.5, model=model, order="reshuffle")
    with pytest.raises(ValueError, match="another dropout mask"):
        Program.of(Plan.of(js.Experiment(shuffled, data, 100), ends[0]).recipe)


def test_a_builders_untrained_draws_are_warned_of():
    class Sparse(eqx.Module):
        mask: jax.Array

        def __call__(self, x):
            return self.mask @ x

    def notes(build):
        learner = learners.GD(losses.Squared(), 1, 0.1, model=js.models.from_equinox(build))
        return " ".join(js.Experiment(learner, js.distributions.LinearGaussian(64), 4).notes())

    assert "drawn once" in notes(lambda key: Sparse(jax.random.bernoulli(key, 0.5, (64,))))
    assert "drawn once" not in notes(lambda key: Sparse(jnp.ones(64, bool)))


def test_two_outputs_split_into_terms_that_sum_to_the_risk():
    learner = learners.from_functions(lambda k, x, y: x.mean(0), lambda m, x: m + 0 * x)
    experiment = js.Experiment(learner, js.distributions.GaussianClasses(2), 9, losses.Squared())
    terms = js.bias_variance(experiment, 9, probes=8).samples
    np.testing.assert_allclose(terms["variance"] + terms["bias_and_noise"], terms["risk"], 1e-5)


@pytest.mark.slow
def test_an_estimators_tied_vote_goes_where_it_sends_it():
    from sklearn.neighbors import KNeighborsClassifier

    table, voter = Table(NORMAL, UNIFORM[:400] < 0.2), KNeighborsClassifier(2)
    risks = [
        js.run(js.Experiment(learner, table, 100, losses.ZeroOne()), measures.Gap(), 4).samples
        for learner in (learners.Sklearn(voter), learners.Sklearn(voter, probabilities=False))
    ]
    np.testing.assert_array_equal(risks[0]["risk"], risks[1]["risk"])


def test_one_loss_cannot_mean_two_things():
    both = {"classes": learners.GD(losses.CrossEntropy(), 2, 0.1), "amounts": learners.Mean()}
    table = Table(NORMAL, np.arange(400) % 3)
    with pytest.raises(ValueError, match="classes=3"):
        js.compare(both, table, 20, loss=losses.Squared())
    base = js.Experiment(learners.Mean(), table, 20, losses.Squared())
    with pytest.raises(ValueError, match="classes=3"):
        js.sweep(base, measures.Gap(8), {"learner": [*both.values()]}, 2)


@pytest.mark.slow
def test_sweeps_and_searches_notice_rounding_too():
    still = js.Experiment(
        learners.GD(losses.Logistic(), 2, 1e-6),
        js.distributions.LogisticSphere(4),
        200,
        dtype="float32",
    )
    with pytest.warns(Warning, match="learning_rate = 1e-06.*largely rounding"):
        js.sweep(still, measures.Stability(), {"learner.learning_rate": [1.0, 1e-6]}, 50)
    with pytest.warns(RuntimeWarning, match="largely rounding"):
        found = js.sample_size(
            still, measures.Stability(), "prediction_change", at_most=0.9, trials=50, largest=200
        )
    assert not found.confirmed


class FirstLabel(measures.Measure):
    def quantities(self, experiment):
        return {"label": measures.Quantity("the first row's label", range=js.Range(0, 1))}

    def __call__(self, trial):
        return {"label": trial.sample.y[0]}


@pytest.mark.parametrize("intervals", ["approximate", "guaranteed"])
def test_a_range_that_the_trials_leave_is_named(intervals, tmp_path, recwarn):
    experiment = js.Experiment(learners.Mean(), Table(np.zeros((4, 1)), [0.5, 0.5, -2.5, 1.5]), 2)
    with pytest.warns(RuntimeWarning, match=r"label = -2.5, outside its declared range \[0, 1\]"):
        result = js.run(experiment, FirstLabel(), 50, intervals=intervals)
    assert result["label"].guaranteed is None
    with pytest.warns(
        RuntimeWarning, match=r"label = -2.5, outside its declared range .* at n ?= ?2"
    ):
        js.sweep(experiment, FirstLabel(), {"n": [2]}, trials=50, out=tmp_path / "out")
    recwarn.clear()
    js.run(experiment, FirstLabel(), 50, intervals=intervals, ranges={"label": (-2.5, 1.5)})
    assert not recwarn


def test_numpy_in_a_measure_gets_advice():
    class InNumpy(FirstLabel):
        def __call__(self, trial):
            return {"label": np.linalg.norm(trial.sample.y)}

    with pytest.raises(ValueError, match=r"InNumpy, or code that it calls, .* Use jax.numpy"):
        js.run(js.Experiment(learners.Mean(), LinearGaussian(1), 2), InNumpy())
