"""Keep what JAX makes of a kernel's Python code. Tracing takes over a second in every process,
even where the compiled kernel is in JAX's own cache."""

import contextlib
import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from ivim_bnnet.runtime import IMPORTED_AT, cache_folder, write_whole


def returned(*kinds: type) -> None:
    """Declare the NamedTuples in a kernel's result, which a stored trace has to name."""
    for kind in kinds:
        jax.export.register_namedtuple_serialization(
            kind, serialized_name=f"{kind.__module__}.{kind.__name__}"
        )


def is_ours(function: Callable[..., Any]) -> bool:
    """Whether it is part of the package, so that a change to it would be noticed."""
    return getattr(function, "__module__", "").startswith("ivim_bnnet.")


def traced_once(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)` within a kernel. All that it runs must be the package's own code."""
    if (source := _source()) is None:
        return function(*arguments)
    leaves, structure = jax.tree.flatten(arguments)
    types = [jax.typeof(leaf) for leaf in leaves]
    name = function.__module__, function.__qualname__
    # The static fields are part of the structure. Their functions lie elsewhere in each process.
    key = source, jax.__version__, jax.default_backend(), name, structure, types
    digest = hashlib.sha256(re.sub(r" at 0x\w+", "", repr(key)).encode()).hexdigest()
    path = cache_folder() / "traces" / digest[:32]
    stored = b""
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
    trace = stored[32:]
    if stored[:32] != hashlib.sha256(trace).digest():  # absent or damaged
        flat = jax.jit(lambda *each: function(*jax.tree.unflatten(structure, each)))
        shapes = (jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in types)
        trace = bytes(jax.export.export(flat)(*shapes).serialize())
        with contextlib.suppress(OSError):
            write_whole(path, hashlib.sha256(trace).digest() + trace)
    return jax.export.deserialize(bytearray(trace)).call(*leaves)


@functools.cache
def _source() -> str | None:
    """A hash of the package's code, or None if the files are no longer what is running."""
    with contextlib.suppress(OSError):
        files = sorted(Path(__file__).parents[1].rglob("*.py"))
        digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
        if files and max(file.stat().st_ctime for file in files) < IMPORTED_AT:
            return digest
    return None
