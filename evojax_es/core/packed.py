"""The fast path of ask and tell outside `jit`. A call pays for each array, so a state is handed on in a few."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax

from evojax_es.core.form import Form
from evojax_es_kernels.packing import Packed, pack, unpack


class PackedState(NamedTuple):
    """Most of a state, and the algorithm that it was packed for."""

    algorithm: Any
    x64: bool
    form: Form
    names: tuple[str, ...]
    fixed: Packed  # the algorithm and the task
    fields: Packed  # those with these names

    @classmethod
    def of(cls, algorithm: Any, state: Any, names: tuple[str, ...]) -> Self:
        """What the state came packed in, if that was for this algorithm, or else a new packing."""
        old, x64 = vars(state).get("_packed"), jax.config.jax_enable_x64
        if old and old.algorithm is algorithm and old.x64 == x64:
            return old
        fields = old.fields if old and old.x64 == x64 else pack({name: getattr(state, name) for name in names})
        return cls(algorithm, x64, state.task.layout.form, names, pack((algorithm, state.task)), fields)

    def state(self, before: Any, **others: Any) -> Any:
        """The state that follows `before`, with these other fields."""
        state = object.__new__(type(before))
        vars(state).update(_packed=self, task=before.task, **others)
        return state


class Packable:
    """Lets a state come packed, unseen. A class of its own would be another pytree, which `scan` would refuse."""

    def __getattr__(self, name: str) -> Any:
        if (packed := vars(self).get("_packed")) and name in packed.names:
            with jax.core.eval_context(), jax.enable_x64(packed.x64):
                vars(self).update(unpack(packed.fields))
        return object.__getattribute__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]
