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

from evojax_es.core.arrays import as_numpy, by_path, is_key
from evojax_es.core.node import describe

FORMAT = 2

FilePath = str | os.PathLike[str]

_SEQUENCES: dict[str, type] = {"list": list, "tuple": tuple}


def write(path: FilePath, content: Any, is_shared: bool = False) -> None:
    """Replace the file at once: a kill or a full disk leaves the old one whole. Shared, only the first host does."""
    if is_shared and jax.process_index():
        return
    path = Path(path)
    # Hosts that work alone may yet write to one disk.
    partial = path.with_name(f".{path.name}.partial{jax.process_index() or ''}")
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


def read(source: FilePath | bytes, name: FilePath | None = None) -> tuple[int, Any]:
    """The format and the content of a file, or of its bytes."""
    name = name or str(source)
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
            arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
            manifest = json.loads(arrays["manifest"].tobytes())
            if (version := manifest["format"]) <= FORMAT:
                return version, _decode(manifest["content"], arrays)
    except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{name} is truncated, damaged or not an evojax-es file ({error})") from error
    raise ValueError(f"{name} has the newer format {version}, and this evojax-es reads up to {FORMAT}: upgrade it")


def _dump(file: IO[bytes], content: Any) -> None:
    arrays: dict[str, Any] = {}
    manifest = json.dumps({"format": FORMAT, "content": _encode(content, arrays)})
    np.savez(file, allow_pickle=False, manifest=np.frombuffer(manifest.encode(), np.uint8), **arrays)


def _encode(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    if is_key(node):
        return {"key": _encode(as_numpy(node), arrays), "impl": str(jax.random.key_impl(node))}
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
    if "key" in node:
        return jax.random.wrap_key_data(_decode(node["key"], arrays), impl=node["impl"])
    ((kind, items),) = node.items()
    if kind == "dict":
        return {_decode(key, arrays): _decode(item, arrays) for key, item in items}
    return float(items) if kind == "float" else _SEQUENCES[kind](_decode(item, arrays) for item in items)
