"""Frozen dataclasses that are pytrees."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any, Self, dataclass_transform

import jax
import numpy as np


def static(default: Any = dataclasses.MISSING, *, init: bool = True) -> Any:
    """A field that is part of the pytree's structure: another value compiles another program."""
    return dataclasses.field(default=default, init=init, repr=init, metadata={"static": True})


def describe(value: Any) -> str:
    """A short `repr`: a function by its name, and a large array by its shape."""
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        if value.size > 4 or isinstance(value, jax.core.Tracer) or getattr(value.dtype, "kind", "V") not in "biuf":
            return f"{value.dtype}{list(value.shape)}"
        return describe(value.item()) if not value.ndim else f"[{', '.join(map(describe, np.asarray(value)))}]"
    if type(value) in (tuple, list) and value:
        items = ", ".join(map(describe, value[:8])) + (", …" if value[8:] else "")
        return f"[{items}]" if type(value) is list else f"({items}{',' * (len(value) == 1)})"
    return f"{value:.7g}" if isinstance(value, float) else getattr(value, "__name__", None) or repr(value)


def _getter(names: list[str]) -> Callable[[Any], tuple[Any, ...]]:
    """These attributes as a tuple. Each call of a compiled function flattens its arguments, so this is hot."""
    if not names:
        return lambda _: ()
    get = operator.attrgetter(*names)
    return get if len(names) > 1 else lambda node: (get(node),)


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Node:
    """Every subclass is a frozen dataclass and a pytree, whose leaves are the fields not marked `static`."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, repr=False)(cls)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        fixed = [field.name for field in fields if field.metadata.get("static")]
        traced = [field.name for field in fields if field.name not in fixed]
        keys = [jax.tree_util.GetAttrKey(name) for name in traced]

        children_of, structure_of, names = _getter(traced), _getter(fixed), fixed + traced

        def flatten(node: Node) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
            return children_of(node), structure_of(node)

        def flatten_with_keys(node: Node) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
            return list(zip(keys, children_of(node), strict=True)), structure_of(node)

        def unflatten(structure: tuple[Any, ...], children: Any) -> Node:
            # Past __init__: JAX rebuilds pytrees around placeholders that no check would accept.
            node = object.__new__(cls)
            node.__dict__.update(zip(names, (*structure, *children)))  # noqa: B905  (a keyword doubles its cost)
            return node

        # Not register_dataclass: JAX may let two such classes of one shape share a jit cache entry.
        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def __repr__(self) -> str:
        """The fields that differ from their defaults."""
        fields = [field for field in dataclasses.fields(self) if field.repr]  # type: ignore[arg-type]
        texts = {field.name: (describe(getattr(self, field.name)), describe(field.default)) for field in fields}
        return (
            f"{type(self).__name__}({', '.join(f'{n}={text}' for n, (text, usual) in texts.items() if text != usual)})"
        )

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def _set(self, **values: Any) -> None:
        """For `__post_init__`, to store fields in their normal form."""
        vars(self).update(values)
