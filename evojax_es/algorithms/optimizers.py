"""optax optimizers and schedules as fields. An optimizer is a function of its learning rate, which so can sweep."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

HELP = "A function from a learning rate to an optax transformation. Default: optax.adam."


def default() -> Callable[..., Any]:
    """Imported late: optax takes as long to import as this whole library."""
    import optax

    return optax.adam


def build(optimizer: Callable[..., Any], learning_rate: Any) -> Any:
    """The transformation. It takes the objective's value and function, whether it needs them or not."""
    import optax

    transformation = optimizer(jnp.asarray(learning_rate, float))
    if not isinstance(transformation, optax.GradientTransformation):
        raise ValueError(f"optimizer must return an optax transformation, as optax.adam does, got {transformation!r}")
    init, update = optax.with_extra_args_support(transformation)
    # optax mixes integers with floats, which a user's strict promotion would refuse.
    return optax.GradientTransformationExtraArgs(init, jax.numpy_dtype_promotion("standard")(update))


def scheduled(value: Any, schedule: Callable[[Any], Any] | None, generation: jax.Array) -> Any:
    """The value times this generation's factor."""
    return value if schedule is None else value * schedule(generation)
