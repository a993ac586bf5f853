"""Training one network for each coefficient, all at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from ..core.numbers import floats, whole_number
from ..progress import progress_bar
from .basis import sampled
from .estimator import Encoding, Estimator, Guard
from .family import Examples, Family
from .networks import PublishedNetwork, SmallNetwork, outputs

_STEPS_PER_CHECK = 100
_REMEMBERED = 8192

Data = tuple[Array, Array]


@dataclass(frozen=True)
class Recipe:
    """How to train. The defaults are the best that we know, and `published` is the source's.

    Attributes:
        network: Makes one network from the number of features and a key.
        whiten: Feed principal components, and learn only what a linear fit on them leaves.
        guard: Check each estimate against Simpson's rule, and fall back on that.
        examples: How many to draw from a family.
        batch: The examples in each step, or `None` for all of them.
        decay: Lower the learning rate to zero along a cosine.
        clip: The threshold on the norm of each network's gradient.
        validation: The share of the examples that is kept to decide when to stop.
        patience: Stop after this many steps in which no network improved on them.
        goal: Stop once the validation error is this share of the coefficients' variance.
    """

    network: Callable[[int, PRNGKeyArray], Any] = SmallNetwork
    whiten: bool = True
    guard: bool = True
    examples: int = 60_000
    steps: int = 2000
    batch: int | None = 128
    learning_rate: float = 6e-3
    decay: bool = True
    clip: float = 1.0
    validation: float = 0.15
    patience: int = 1000
    goal: float = 1e-10

    @classmethod
    def published(cls, **changes: Any) -> "Recipe":
        """The source's network, data and optimiser. It needs about 45,000 `steps` to reach 1e-6."""
        recipe = cls(
            PublishedNetwork, whiten=False, guard=False, examples=34, steps=4500, batch=None
        )
        return replace(
            recipe,
            **{"learning_rate": 1e-5, "decay": False, "clip": 1e-3, "patience": 4500} | changes,
        )


def train(
    data: Family | Examples,
    key: PRNGKeyArray,
    recipe: Recipe | None = None,
    *,
    replay: Estimator | None = None,
    progress: bool = True,
) -> Estimator:
    """Train networks that estimate Laguerre coefficients from an impulse response.

    Each network keeps the weights with which it did best on the validation examples.

    Args:
        data: A family to draw examples from, or your own examples.
        replay: An earlier estimator, whose remembered examples are mixed in so that they are not
            forgotten. With the published recipe its weights are the start, too.
    """
    recipe = recipe or Recipe()
    seed = np.asarray(jax.random.key_data(key))
    random = np.random.default_rng(seed)
    examples = _checked(data.draw(key, recipe.examples) if isinstance(data, Family) else data)
    training, validation = _split(examples, random, recipe.validation)
    if replay is not None:
        old = _checked(replay.memory, like=examples)
        parts = zip((training, validation), _split(old, random, recipe.validation), strict=True)
        training, validation = (_joined(*pair) for pair in parts)
        examples = _joined(examples, old)

    encoding = (Encoding.whitened if recipe.whiten else Encoding.plain)(training)
    shape = examples.basis.order, encoding.projection.shape[1]
    networks = _initial(recipe.network, *shape, random.integers(2**31))
    if replay is not None and not recipe.whiten and type(replay.networks) is type(networks):
        networks = replay.networks
    networks, history = _fitted(networks, encoding, training, validation, recipe, random, progress)
    guard = Guard.fitted(training, encoding) if recipe.guard else None
    memory = _some(examples, random.permutation(len(examples.responses))[:_REMEMBERED])
    return Estimator(networks, *jax.tree.map(floats, (encoding, guard, memory, np.array(history))))


def _checked(examples: Any, like: Any = None) -> Any:
    """The examples in NumPy arrays."""
    t, responses = sampled(examples.t, examples.responses, least=9)
    coefficients = np.asarray(examples.coefficients, float)
    basis = examples.basis
    if coefficients.shape != (len(responses), basis.order) or responses.ndim != 2:
        raise ValueError(
            f"Responses of shape {responses.shape} need coefficients of shape "
            f"{(len(responses), basis.order)}, not {coefficients.shape}."
        )
    if not np.isfinite(coefficients).all():
        raise ValueError("The coefficients of the examples must be finite.")
    if like is not None and not (basis == like.basis and np.array_equal(t, like.t)):
        raise ValueError("Examples can only be replayed with the same basis and the same times.")
    return Examples._make((basis, t, responses, coefficients))


@partial(jax.jit, static_argnums=(0, 1, 2))
def _initial(network: Callable[..., Any], order: int, features: int, seed: Any) -> Any:
    # This generator compiles several times faster than the default one.
    keys = jax.random.split(jax.random.key(seed, impl="unsafe_rbg"), order)
    return jax.vmap(partial(network, features))(keys)


def _some(examples: Examples, rows: Any) -> Examples:
    return examples._replace(
        responses=examples.responses[rows], coefficients=examples.coefficients[rows]
    )


def _split(
    examples: Examples, random: np.random.Generator, share: float
) -> tuple[Examples, Examples]:
    count = len(examples.responses)
    if not (0 < share < 1 and (held := ceil(share * count)) < count):
        raise ValueError(f"{count} example(s) cannot be split with a validation share of {share}.")
    order = random.permutation(count)
    return _some(examples, order[held:]), _some(examples, order[:held])


def _joined(first: Examples, second: Examples) -> Examples:
    """Equal numbers of both, so that neither drowns the other."""
    count = max(len(first.responses), len(second.responses))
    parts = [_some(part, np.arange(count) % len(part.responses))[2:] for part in (first, second)]
    return Examples._make((*first[:2], *map(np.concatenate, zip(*parts, strict=True))))


def _encoded(encoding: Encoding, examples: Examples) -> Data:
    features = encoding.features(examples.responses)
    targets = (examples.coefficients - encoding.coefficients(features, 0)) / encoding.scale
    return floats(features), floats(targets)


def _optimizer(recipe: Recipe) -> optax.GradientTransformation:
    rate = recipe.learning_rate
    schedule = optax.cosine_decay_schedule(rate, recipe.steps) if recipe.decay else rate
    return optax.chain(optax.clip_by_global_norm(recipe.clip), optax.adam(schedule))


@jax.jit
def _losses(networks: Any, data: Data) -> Array:
    return jnp.mean((outputs(networks, data[0]) - data[1]) ** 2, axis=0)


@partial(jax.jit, static_argnums=(3, 4))
def _trained(state: Any, data: Data, rows: Any, recipe: Recipe, steps: int) -> tuple[Any, Array]:
    """The networks and their optimisers' states after some steps, and the mean loss of each."""

    def step(state: Any, rows: Array | None) -> tuple[Any, Array]:
        networks, memory = state
        batch = data if rows is None else (data[0][rows], data[1][rows])
        losses, pull_back = jax.vjp(lambda networks: _losses(networks, batch), networks)
        (slopes,) = pull_back(jnp.ones_like(losses))
        moves, memory = jax.vmap(_optimizer(recipe).update)(slopes, memory)
        return (optax.apply_updates(networks, moves), memory), losses

    state, losses = lax.scan(step, state, rows, length=steps)
    return state, losses.mean(0)


def _fitted(
    networks: Any,
    encoding: Encoding,
    training: Examples,
    validation: Examples,
    recipe: Recipe,
    random: np.random.Generator,
    progress: bool,
) -> tuple[Any, list[Any]]:
    """The best weights of each network, and the history of the losses."""
    data = _encoded(encoding, training)
    held = _encoded(encoding, validation)
    steps = whole_number(recipe.steps, "steps", least=1)
    goal = recipe.goal * training.coefficients.var(0).mean()

    def error(losses: Any) -> float:
        return np.mean(encoding.scale**2 * np.asarray(losses))

    state = networks, jax.jit(jax.vmap(_optimizer(recipe).init))(networks)
    lowest = np.asarray(_losses(networks, held))
    done = 0
    improved = 0
    history = [(0, np.nan, error(lowest))]
    with progress_bar(steps, "train", "step", progress) as bar:
        while done < steps and done - improved < recipe.patience and error(lowest) > goal:
            more = min(_STEPS_PER_CHECK, steps - done)
            rows = recipe.batch and random.integers(len(data[0]), size=(more, recipe.batch))
            state, losses = _trained(state, data, rows, recipe, more)
            checked = np.asarray(_losses(state[0], held))
            done = done + more
            if (is_better := checked < lowest).any():
                networks = _where(is_better, state[0], networks)
                lowest, improved = np.where(is_better, checked, lowest), done
            history.append((done, error(losses), error(checked)))
            bar.set_postfix_str(f"validation {error(checked):.3g}", refresh=False)
            bar.update(more)
    return networks, history


@jax.jit
def _where(is_chosen: Array, chosen: Any, other: Any) -> Any:
    return jax.tree.map(partial(jax.vmap(jnp.where), is_chosen), chosen, other)
