import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import jaxctrl as jc
from jaxctrl.laguerre import Recipe, train
from jaxctrl.studies.laguerre import family

pytestmark = pytest.mark.slow

KEY, FRESH = jax.random.key(0), jax.random.key(1)


def error(estimate, examples):
    return np.mean((estimate - examples.coefficients) ** 2)


@pytest.fixture(scope="module")
def estimators():
    return {noise: train(family(noise), KEY) for noise in (0.0, 0.05)}


def test_a_family_without_spread_or_noise_is_its_nominal_system():
    basis, t, responses, coefficients = family(0, spread=0).draw(KEY, 2)
    assert_allclose(
        responses[1], signal.impulse(([1], [1, 3.5, 2.64]), T=np.array(t))[1], atol=1e-13
    )
    assert_allclose(coefficients[1], basis.coefficients([1], [1, 3.5, 2.64]))
    assert_allclose(
        (family(0.05, spread=0).draw(KEY, 500).responses - responses[0]).std(),
        0.05 * 0.2153,
        rtol=0.01,
    )


def test_clean_data(estimators):
    examples = family(0.0).draw(FRESH, 5000)
    assert error(estimators[0.0](examples.responses), examples) < 1e-12


def test_noisy_data_come_within_three_percent_of_the_posterior_mean(estimators):
    examples = family(0.05).draw(FRESH, 5000)
    prior = family(0.0).draw(jax.random.key(2), 5000)
    likelihood = (examples.responses @ prior.responses.T - (prior.responses**2).sum(1) / 2) / (
        0.05 * 0.2153
    ) ** 2
    floor = error(jax.nn.softmax(likelihood) @ prior.coefficients, examples)
    assert_allclose(floor, 2.47e-6, rtol=0.06)
    assert error(estimators[0.05](examples.responses), examples) < 1.03 * floor
    assert estimators[0.05].trust(examples.responses).mean() > 0.99
    assert (
        estimators[0.05].network(2)(jnp.zeros(estimators[0.05].encoding.skip.shape[0])).shape == ()
    )
    assert len(estimators[0.05].plot().lines) == 2


def ringing(p):
    return [1], jnp.array([1, p[0], p[1]])


def stronger(p):
    return [1.15], jnp.poly(-p)


@pytest.mark.parametrize(
    "changes",
    [
        {"nominal": (1.1, 2.4, 1.3)},
        {"nominal": (0.35, 5)},
        {"nominal": (1.9, 3.9), "spread": 0.1},
        {"nominal": (2, 4), "system": ringing},
        {"system": stronger},
    ],
)
def test_outside_the_family_it_is_never_much_worse_than_simpson(estimators, changes):
    for noise in (0.0, 0.01, 0.05):
        examples = jc.replace(family(noise), changes).draw(FRESH, 1000)
        simpson = error(examples.basis.from_impulse(examples.t, examples.responses), examples)
        for estimator in estimators.values():
            assert error(estimator(examples.responses), examples) < 2 * simpson


def test_the_published_recipe_learns_and_stops_early_when_it_cannot():
    history = train(family(0.0), KEY, Recipe.published(steps=600, learning_rate=1e-3)).history
    assert history[:, 2].min() < 1e-3 * history[0, 2]
    assert (
        train(family(0.0), KEY, Recipe.published(learning_rate=0.0, patience=200)).history[-1, 0]
        == 200
    )


def test_replay_keeps_the_old_family(estimators):
    new = jc.replace(family(0.0), {"nominal": (0.5, 6.0), "spread": 0.2}).draw(KEY, 300)
    recipe, old = Recipe(guard=False), family(0.0).draw(FRESH, 500)
    alone = train(new, KEY, recipe)
    replayed = train(new, KEY, recipe, replay=estimators[0.0])
    assert error(replayed(old.responses), old) < min(1e-12, 1e-3 * error(alone(old.responses), old))
    assert error(replayed(new.responses), new) < 1e-12


def test_bad_input_names_the_cause(estimators):
    with pytest.raises(ValueError, match=r"\(201,\) and the response \(200,\)"):
        estimators[0.0](np.ones(200))
    with pytest.raises(ValueError, match="unstable"):
        family(spread=1.2).draw(KEY, 100)
