"""`jax.numpy` with quicker functions, as `xp` for a model's equation in the kernels."""

from typing import Any

import jax
import jax.numpy as jnp

_ROUNDER = 1.5 * 2**23 + 127  # adding it leaves a whole number plus float32's bias in the last bits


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


def minimum(a: Any, b: Any) -> jax.Array:
    """The derivative of JAX's own shares out ties, in a way that is not vectorised."""
    return jnp.where(a < b, a, b)


def __getattr__(name: str) -> Any:
    return getattr(jnp, name)
