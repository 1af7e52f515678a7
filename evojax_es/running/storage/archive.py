"""The file: an `.npz` of arrays, and among them a JSON manifest that describes the tree which they belong to."""

import io
import json
import os
import zipfile
from pathlib import Path
from typing import IO, Any

import jax
import jax.numpy as jnp
import numpy as np

from evojax_es.core.node import describe

FORMAT = 1

FilePath = str | os.PathLike[str]

_SEQUENCES: dict[str, type] = {"list": list, "tuple": tuple}


def write(path: FilePath, content: Any) -> None:
    """Replace the file at once: a kill or a full disk leaves the old one whole. Only the first host writes."""
    if jax.process_index():
        return
    path = Path(path)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            _dump(file, content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror}") from error
    finally:
        partial.unlink(missing_ok=True)


def to_bytes(content: Any) -> bytes:
    """What `write` would put in a file."""
    _dump(buffer := io.BytesIO(), content)
    return buffer.getvalue()


def read(source: FilePath | bytes, name: FilePath | None = None) -> Any:
    """The content of a file, or of its bytes."""
    name = name or str(source)
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
            arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
            manifest = json.loads(arrays["manifest"].tobytes())
            if (version := manifest["format"]) <= FORMAT:
                return _decode(manifest["content"], arrays)
    except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{name} is truncated, damaged or not an evojax-es file ({error})") from error
    raise ValueError(f"{name} has the newer format {version}, and this evojax-es reads up to {FORMAT}: upgrade it")


def by_path(tree: Any) -> dict[str, Any]:
    """A pytree's leaves, keyed by their paths."""
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def fill(template: Any, stored: Any) -> Any:
    """What `read` gave for a pytree, in that pytree's own classes. Leaves that are not arrays are the template's."""
    if type(template) is dict and set(template) == set(stored):
        return {key: fill(item, stored[key]) for key, item in template.items()}
    if type(template) in _SEQUENCES.values() and type(template) is type(stored) and len(template) == len(stored):
        return type(template)(map(fill, template, stored))
    wanted, found = by_path(template), stored if type(stored) is dict else by_path(stored)
    if wanted.keys() != found.keys():
        raise ValueError(f"the file has another structure, which differs at {min(wanted.keys() ^ found.keys())!r}")
    leaves = [found[path] if isinstance(found[path], np.ndarray) else leaf for path, leaf in wanted.items()]
    return jax.tree.unflatten(jax.tree.structure(template), leaves)


def _dump(file: IO[bytes], content: Any) -> None:
    arrays: dict[str, Any] = {}
    manifest = json.dumps({"format": FORMAT, "content": _encode(content, arrays)})
    np.savez(file, allow_pickle=False, manifest=np.frombuffer(manifest.encode(), np.uint8), **arrays)


def _encode(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(node, np.ndarray | np.generic | jax.Array):
        array, name = np.asarray(node), str(len(arrays))
        # NumPy's format has no name for bfloat16 and its kin.
        arrays[name] = array if array.dtype.isbuiltin != 2 else array.view(f"u{array.itemsize}")
        return {"array": name, "dtype": array.dtype.name if array.dtype.isbuiltin == 2 else array.dtype.str}
    if type(node) is dict:
        return {"dict": [[_encode(key, arrays), _encode(item, arrays)] for key, item in node.items()]}
    if type(node) in _SEQUENCES.values():
        return {type(node).__name__: [_encode(item, arrays) for item in node]}
    if isinstance(node, float) and not np.isfinite(node):
        return {"float": repr(node)}
    if node is None or isinstance(node, bool | int | float | str):
        return node
    return describe(node) if jax.tree_util.all_leaves([node]) else _encode(by_path(node), arrays)


def _decode(node: Any, arrays: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return arrays[node["array"]].view(jnp.dtype(node["dtype"]))
    ((kind, items),) = node.items()
    if kind == "dict":
        return {_decode(key, arrays): _decode(item, arrays) for key, item in items}
    return float(items) if kind == "float" else _SEQUENCES[kind](_decode(item, arrays) for item in items)
