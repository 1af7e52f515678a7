"""optax optimizers and schedules as fields. An optimizer is a function of its learning rate, which so can sweep."""

__lazy_modules__ = ["optax"]

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from evojax_es.core.layout import Layout

HELP = "A function from a learning rate to an optax transformation. Default: optax.adam."


def build(optimizer: Callable[..., Any], learning_rate: Any) -> Any:
    """The transformation. It takes the objective's value and function, whether it needs them or not."""
    transformation = optimizer(jnp.asarray(learning_rate, float))
    if not isinstance(transformation, optax.GradientTransformation):
        raise ValueError(f"optimizer must return an optax transformation, as optax.adam does, got {transformation!r}")
    init, update = optax.with_extra_args_support(transformation)
    # optax mixes integers with floats, which a user's strict promotion would refuse.
    return optax.GradientTransformationExtraArgs(init, jax.numpy_dtype_promotion("standard")(update))


class Optimizer:
    """An optax optimizer for a flat vector of reals. optax sees the user's pytree, as its masks and norms need."""

    def __init__(self, optimizer: Callable[..., Any], learning_rate: Any, layout: Layout) -> None:
        self._optax, self._layout = build(optimizer, learning_rate), layout

    def init(self, point: jax.Array) -> Any:
        """The first state."""
        return self._optax.init(self._layout.as_tree(point))

    def update(
        self, gradient: jax.Array, state: Any, point: jax.Array, value: Any = None, loss: Any = None
    ) -> tuple[jax.Array, Any]:
        """The change of the point, and the next state. A line search needs the `value` there, and the `loss`."""
        layout, gradients = self._layout, self._layout.as_tree(gradient)
        line = (
            {"value": value, "grad": gradients, "value_fn": lambda tree: loss(layout.from_tree(tree))} if loss else {}
        )
        changes, state = self._optax.update(gradients, state, layout.as_tree(point), **line)
        return layout.from_tree(changes), state


def scheduled(value: Any, schedule: Callable[[Any], Any] | None, generation: jax.Array) -> Any:
    """The value times this generation's factor."""
    return value if schedule is None else value * schedule(generation)
