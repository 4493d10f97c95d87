"""Action distributions. Sampling takes its noise from outside, so it can be drawn in bulk."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import digamma, gammaln
from numpy.typing import NDArray

from policygrad import usercode
from policygrad.envs.spaces.actions import Actions
from policygrad.errors import UsageError

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_FORBIDDEN = -1e30  # not −∞, which would give NaN where a final state forbids everything
_LOG_STD_RANGE = (-12.0, 6.0)  # keeps samples and gradients finite in float32
_EDGE = 1 - 1e-6  # on a bound itself, a density would be 0 or infinite
_HERMITE = np.polynomial.hermite_e.hermegauss(24)
_METHODS = ("sample", "mode", "log_prob", "entropy")


class Categorical(NamedTuple):
    """Independent choices. `logits` has shape [..., choices, options]."""

    logits: Array

    @property
    def widths(self) -> tuple[int, int]:
        """Of a sample, and of its noise."""
        return self.logits.shape[-2], math.prod(self.logits.shape[-2:])

    def sample(self, gumbel_noise: Array) -> Array:
        return Categorical(self.logits + gumbel_noise.reshape(self.logits.shape)).mode()

    def mode(self) -> Array:
        return jnp.argmax(self.logits, axis=-1).astype(jnp.float32)

    def log_prob(self, action: Array) -> Array:
        _, log_probs = self._probabilities()
        chosen = jax.nn.one_hot(action.ravel().astype(int), len(log_probs), dtype=bool, axis=0)
        return self._total(jnp.where(chosen, log_probs, 0.0))

    def entropy(self) -> Array:
        probs, log_probs = self._probabilities()
        return -self._total(probs * log_probs)

    def kl(self, other: Any) -> Array:
        (probs, ours), (_, theirs) = self._probabilities(), other._probabilities()
        return self._total(probs * (ours - theirs))

    def _probabilities(self) -> tuple[Array, Array]:
        """With their logarithms. Options come first, since a short last axis is not vectorised."""
        logits = self.logits.reshape(-1, self.logits.shape[-1]).T
        logits -= jax.lax.stop_gradient(logits.max(axis=0))[None]
        odds = jnp.exp(logits)
        total = odds.sum(axis=0)
        return odds / total[None], logits - jnp.log(total)[None]

    def _total(self, terms: Array) -> Array:
        """The sum over the options and the choices, of terms laid out as `_probabilities` are."""
        return terms.sum(axis=0).reshape(self.logits.shape[:-1]).sum(axis=-1)


class Gaussian(NamedTuple):
    mean: Array
    log_std: Array

    def sample(self, normal_noise: Array) -> Array:
        return self.mean + jnp.exp(self.log_std) * normal_noise

    def mode(self) -> Array:
        return self.mean

    def log_prob(self, action: Array) -> Array:
        deviations = (action - self.mean) * jnp.exp(-self.log_std)
        return jnp.sum(-0.5 * deviations**2 - self.log_std - _LOG_ROOT_TWO_PI, axis=-1)

    def entropy(self) -> Array:
        return jnp.sum(self.log_std + 0.5 + _LOG_ROOT_TWO_PI, axis=-1)

    def kl(self, other: Any) -> Array:
        narrowing = self.log_std - other.log_std
        shift = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return jnp.sum(0.5 * (jnp.expm1(2 * narrowing) + shift**2) - narrowing, axis=-1)


class SquashedGaussian(NamedTuple):
    """The tanh of a Gaussian, which stays inside the bounds and needs no clipping."""

    mean: Array
    log_std: Array

    def sample(self, normal_noise: Array) -> Array:
        return _inside(jnp.tanh(Gaussian(*self).sample(normal_noise)))

    def mode(self) -> Array:
        return jnp.tanh(self.mean)

    def log_prob(self, action: Array) -> Array:
        before = jnp.arctanh(_inside(action))
        return Gaussian(*self).log_prob(before) - jnp.sum(_log_tanh_slope(before), axis=-1)

    def entropy(self) -> Array:
        """It has no closed form, so the mean of the log-slope comes from quadrature."""
        shape = (-1, *[1] * self.mean.ndim)
        nodes, weights = (each.astype(np.float32).reshape(shape) for each in _HERMITE)
        slopes = _log_tanh_slope(self.mean[None] + jnp.exp(self.log_std)[None] * nodes)
        return Gaussian(*self).entropy() + jnp.sum(weights / weights.sum() * slopes, axis=(0, -1))

    def kl(self, other: Any) -> Array:
        return Gaussian(*self).kl(other)


class Beta(NamedTuple):
    """A Beta distribution stretched over the bounds. Both of its parameters stay above 1."""

    outputs: Array
    log_std: Array
    """Unused: the network gives the spread too."""

    outputs_per_cell = 2  # type: ignore[misc]

    def sample(self, normal_noise: Array) -> Array:
        # JAX has no inverse of this distribution function, so the noise's bits seed its sampler.
        def draw(seed: Array, a: Array, b: Array) -> Array:
            return jax.random.beta(jax.random.key(seed), a, b, dtype=jnp.float32)

        cells = normal_noise.view(jnp.uint32), *self._parameters()
        shares = jax.vmap(draw)(*(each.ravel() for each in cells))
        return _inside(2 * shares.reshape(normal_noise.shape) - 1)

    def mode(self) -> Array:
        """Its mean, which unlike its peak does not jump about while it is nearly flat."""
        a, b = self._parameters()
        return (a - b) / (a + b)

    def log_prob(self, action: Array) -> Array:
        (a, b), action = self._parameters(), _inside(action)
        terms = (a - 1) * jnp.log((1 + action) / 2) + (b - 1) * jnp.log((1 - action) / 2)
        return jnp.sum(terms - _log_beta(a, b) - math.log(2), axis=-1)

    def entropy(self) -> Array:
        a, b = self._parameters()
        return jnp.sum(_log_beta(a, b) - _mean_log(a, b, a - 1, b - 1) + math.log(2), axis=-1)

    def kl(self, other: Any) -> Array:
        (a, b), (c, d) = self._parameters(), other._parameters()
        return jnp.sum(_log_beta(c, d) - _log_beta(a, b) + _mean_log(a, b, a - c, b - d), axis=-1)

    def _parameters(self) -> list[Array]:
        return jnp.split(1 + jax.nn.softplus(self.outputs), 2, axis=-1)


def _inside(action: Array) -> Array:
    return jnp.clip(action, -_EDGE, _EDGE)


def _log_tanh_slope(x: Array) -> Array:
    return 2 * (math.log(2) - x - jax.nn.softplus(-2 * x))


def _log_beta(a: Array, b: Array) -> Array:
    return gammaln(a) + gammaln(b) - gammaln(a + b)


def _mean_log(a: Array, b: Array, first: Array, second: Array) -> Array:
    """E[first · log x + second · log(1 − x)] under Beta(a, b)."""
    return first * digamma(a) + second * digamma(b) - (first + second) * digamma(a + b)


class Mixed(NamedTuple):
    discrete: Categorical
    continuous: Gaussian | SquashedGaussian | Beta

    def sample(self, noise: Array) -> Array:
        gumbel, normal = jnp.split(noise, [self.discrete.widths[1]], axis=-1)
        return jnp.concatenate([self.discrete.sample(gumbel), self.continuous.sample(normal)], -1)

    def mode(self) -> Array:
        return jnp.concatenate([self.discrete.mode(), self.continuous.mode()], axis=-1)

    def log_prob(self, action: Array) -> Array:
        choices, cells = jnp.split(action, [self.discrete.widths[0]], axis=-1)
        return self.discrete.log_prob(choices) + self.continuous.log_prob(cells)

    def entropy(self) -> Array:
        return self.discrete.entropy() + self.continuous.entropy()

    def kl(self, other: Any) -> Array:
        return self.discrete.kl(other.discrete) + self.continuous.kl(other.continuous)


Distribution = Categorical | Gaussian | SquashedGaussian | Beta | Mixed
_NAMED = {"gaussian": Gaussian, "squashed": SquashedGaussian, "beta": Beta}


def find_distribution(wanted: Any, actions: Actions) -> Any:
    """The class for the action's Box cells: a named one, or the user's."""
    if wanted != "gaussian" and not actions.continuous:
        raise UsageError("distribution does not apply: the actions are discrete. Leave it out.")
    if wanted in ("squashed", "beta") and not actions.bounded:
        raise UsageError(f"The {wanted} distribution needs finite bounds on every Box action.")
    found = _NAMED.get(wanted) or usercode.loaded(wanted)
    if missing := [name for name in _METHODS if not hasattr(found, name)]:
        raise UsageError(f"The distribution must be a class with the methods {', '.join(missing)}.")
    return found


def distribution_of(
    actions: Actions, kind: Any, outputs: Array, log_std: Array | None, mask: Array | None
) -> Distribution:
    logits, rest = jnp.split(outputs, [actions.options], axis=-1)
    if log_std is not None:
        shape = *outputs.shape[:-1], actions.continuous
        cells: Gaussian = kind(rest, jnp.broadcast_to(jnp.clip(log_std, *_LOG_STD_RANGE), shape))
        if not actions.choices:
            return cells
    if mask is not None:
        logits = jnp.where(mask, logits, _FORBIDDEN)
    categorical = Categorical(_by_choice(logits, actions.choices))
    return categorical if log_std is None else Mixed(categorical, cells)


def draw_noise(actions: Actions, key: Array, shape: tuple[int, ...]) -> Array:
    if not (options := _gumbel_width(actions)):
        return jax.random.normal(key, (*shape, actions.continuous), jnp.float32)
    gumbel = jax.random.gumbel(key, (*shape, options), jnp.float32)
    if not actions.continuous:
        return gumbel
    normal = jax.random.normal(
        jax.random.fold_in(key, 1), (*shape, actions.continuous), jnp.float32
    )
    return jnp.concatenate([gumbel, normal], axis=-1)


def host_noise(actions: Actions, rng: np.random.Generator, count: int) -> NDArray[np.float32]:
    """The same from NumPy. For a few actions, JAX's generator costs more than the network."""
    gumbel = rng.gumbel(size=(count, _gumbel_width(actions)))
    normal = rng.standard_normal((count, actions.continuous))
    return np.concatenate([gumbel, normal], axis=1, dtype=np.float32)


def _gumbel_width(actions: Actions) -> int:
    return len(actions.choices) * max(actions.choices, default=0)


def pick(table: Array, action: Array) -> Array:
    """Each row's entry for its action. A mask, since a gather's gradient is a slow scatter."""
    chosen = jax.nn.one_hot(action.astype(jnp.int32), table.shape[-1], dtype=bool)
    return jnp.sum(jnp.where(chosen, table, 0.0), axis=-1)


def _by_choice(logits: Array, choices: tuple[int, ...]) -> Array:
    """One row for each choice. A shorter one is filled with options that are never taken."""
    if len(set(choices)) == 1:
        return logits.reshape(*logits.shape[:-1], len(choices), choices[0])
    options = np.arange(max(choices))[None]
    sizes = np.array(choices)[:, None]
    index = np.cumsum(sizes, axis=0) - sizes + np.minimum(options, sizes - 1)
    exists = jnp.broadcast_to(options < sizes, (*logits.shape[:-1], *index.shape))
    return jnp.where(exists, logits[..., index], 2 * _FORBIDDEN)
