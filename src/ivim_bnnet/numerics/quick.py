"""`jax.numpy` with quicker functions, as `xp` for a model's equation in the kernels."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_ROUNDER = 1.5 * 2**23 + 127  # adding it leaves a whole number plus float32's bias in the last bits
_ROOT_HALF = 0x3F3504F3  # its bits in float32


@jax.custom_jvp
def exp(x: jax.Array) -> jax.Array:
    """To 3 parts in a million, for x below 80, in two thirds of XLA's operations."""
    power = jnp.maximum(x * 1.4426950408889634, -60)  # of 2
    whole = jnp.round(power)
    u = power - whole
    near = 1 + u * (0.693124193 + u * (0.240240986 + u * (0.055906428 + u * 0.009582853)))
    bits = jax.lax.bitcast_convert_type(whole + _ROUNDER, jnp.int32) << 23
    return near * jax.lax.bitcast_convert_type(bits, jnp.float32)


exp.defjvps(lambda change, value, _: change * value)


def log(x: jax.Array) -> jax.Array:
    """To 1 part in 10,000 of its value, even near x = 1, for a positive and finite x."""
    bits = jax.lax.bitcast_convert_type(x, jnp.int32)
    whole = (bits - _ROOT_HALF) >> 23
    u = jax.lax.bitcast_convert_type(bits - (whole << 23), jnp.float32) - 1
    near = u * (
        0.99996122 + u * (-0.49951021 + u * (0.33675408 + u * (-0.26998329 + u * 0.17290106)))
    )
    return near + 0.6931471805599453 * whole.astype(jnp.float32)


def least(x: jax.Array) -> jax.Array:
    """Of positive numbers, over the last axis. As integers they keep their order, and vectorise."""
    bits = jax.lax.bitcast_convert_type(x, jnp.int32).min(axis=-1, keepdims=True)
    return jax.lax.bitcast_convert_type(bits, jnp.float32)


def sums(terms: Sequence[jax.Array]) -> list[jax.Array]:
    """Each over its last axis, in one loop, which reads what they have in common once."""

    def add(a: Any, b: Any) -> Any:
        return tuple(map(jnp.add, a, b, strict=True))

    whole = tuple(jnp.broadcast_arrays(*terms))
    return list(jax.lax.reduce(whole, (np.float32(0),) * len(whole), add, (whole[0].ndim - 1,)))


def minimum(a: Any, b: Any) -> jax.Array:
    """The derivative of JAX's own shares out ties, in a way that is not vectorised."""
    return jnp.where(a < b, a, b)


def __getattr__(name: str) -> Any:
    return getattr(jnp, name)
