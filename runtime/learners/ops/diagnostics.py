"""Descriptions of an update's data. Nothing here feeds back into training."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...networks.plain import InputTable, Networks, Weights
from ...trees import lookup
from .cer import capped
from .losses import normalise, shares
from .samples import Samples

PROBES = ("factual", "synthetic", "actual")
_PAIRS = np.array([[0, 0], [1, 1], [2, 2], [0, 1], [0, 2], [1, 2]])
_VANISHING_NORM = 1e-12


def ratio_statistics(samples: Samples, cap: float) -> dict[str, jax.Array]:
    """Means over the samples that are not padding."""
    ratio = capped(samples.log_ratio, cap)
    values = {
        "factual_fraction": samples.factual,
        "actor_fraction": samples.actor,
        "log_ratio_mean": samples.log_ratio,
        "log_ratio_rms": samples.log_ratio**2,
        "clipped_ratio_mean": ratio,
        "clipped_fraction": samples.log_ratio > jnp.log(cap),
        "ess": ratio**2,
    }
    count = samples.valid.sum()
    sums = jnp.where(samples.valid, jnp.stack(list(values.values())), 0).sum(1)
    means = dict(zip(values, sums / count, strict=True))
    ess_fraction = means["clipped_ratio_mean"] ** 2 / means["ess"]
    return means | {
        "log_ratio_rms": jnp.sqrt(means["log_ratio_rms"]),
        "ess": ess_fraction * count,
        "ess_fraction": ess_fraction,
    }


def gradient_probes(
    networks: Networks, params: Any, table: InputTable, samples: Samples, due: jax.Array
) -> dict[str, jax.Array]:
    """Norms and cosines of the surrogate's gradient from factual, synthetic and actual data.

    Each normalises its advantages over its own samples of the whole rollout. A cosine is 0, and
    flagged invalid, where either gradient vanishes or no probe is due.
    """
    agent = networks.agent

    def log_prob(actor: Weights) -> jax.Array:
        logits = networks.apply_rows(actor, table, samples.row)["actor"]
        logits = agent.actions.mask_logits(logits, samples.mask)
        return agent.actions.log_prob(logits, samples.action)

    def gram_matrix() -> jax.Array:
        masks = jnp.stack([samples.factual, samples.valid & ~samples.factual, samples.actor])
        # At the snapshot every PPO ratio is 1, so the surrogate is a weighted log-likelihood.
        terms = (shares(masks) * normalise(samples.advantage, masks)).at[2].mul(samples.weight)
        _, vjp = jax.vjp(log_prob, networks.actor(networks.weights(params)))
        if not agent.cer.enabled:  # then the actual gradient is the factual one
            (factual,) = vjp(terms[0])
            return networks.inner_product(factual, factual) * (_PAIRS != 1).all(1)
        (gradients,) = jax.lax.map(vjp, terms)

        def product(pair: jax.Array) -> jax.Array:
            return networks.inner_product(lookup(gradients, pair[0]), lookup(gradients, pair[1]))

        return jax.lax.map(product, _PAIRS)

    products = jax.lax.cond(due, gram_matrix, lambda: jnp.zeros(6))
    norms = jnp.sqrt(products[:3])
    probes = {"probed": due} | {f"{name}_norm": norms[i] for i, name in enumerate(PROBES)}
    for product, (i, j) in zip(products[3:], _PAIRS[3:], strict=True):
        name = f"{PROBES[i]}_{PROBES[j]}_cosine"
        defined = (norms[i] > _VANISHING_NORM) & (norms[j] > _VANISHING_NORM)
        probes[name] = jnp.where(defined, jnp.clip(product / (norms[i] * norms[j]), -1, 1), 0)
        probes[f"{name}_valid"] = defined
    return probes
