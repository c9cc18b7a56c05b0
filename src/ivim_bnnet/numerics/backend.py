"""All that concerns JAX's compiler: its settings, its caches, and the shapes that it is given."""

import contextlib
import functools
import math
import os
import threading
import zlib
from collections.abc import Callable
from compression import zstd
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.runtime import cache_folder

_TILE_FLOATS = 100_000  # under half of a core's second-level cache
_KEPT = 12  # compiled kernels held in memory. Others are read from the cache folder again

_DENSE: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_enable_fast_min_max": True}
# Library reductions are slower than XLA's own on short rows.
_ELEMENTWISE = _DENSE | {"xla_cpu_experimental_ynn_fusion_type": ""}
_FUSED = _ELEMENTWISE | {
    # A sum's terms are then computed inside it, and little is stored but what `once` marks.
    "xla_disable_hlo_passes": (
        "tree_reduction_rewriter,cse_barrier_expander,cpu-parallel-task-assigner"
    ),
    # Each core has its own voxels, so splitting the work further only costs time.
    "xla_cpu_multi_thread_eigen": False,
    "xla_backend_optimization_level": 2,  # as fast to run as 3, and quicker to compile
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}

_started_in: int | None = None  # the process whose threads JAX runs on
_compiling = threading.Lock()


def once[T](arrays: T) -> T:
    """`arrays`, which XLA is made to store. It would otherwise repeat a cheap computation inside
    each of its users, which also keeps them from being vectorised. NumPy's need no such help."""
    leaves = jax.tree.leaves(arrays)
    eager = all(isinstance(x, np.ndarray) for x in leaves)
    return arrays if eager else jax.lax.optimization_barrier(arrays)


def on_cpu() -> bool:
    """Whether kernels run on the CPU. This starts JAX."""
    global _started_in
    if _started_in is None:
        _started_in = os.getpid()
        _use_cache_folder()
    elif _started_in != os.getpid():
        raise InputError(
            "This process was forked after a fit, and JAX would hang in it. Start workers with "
            'multiprocessing.get_context("spawn").Pool(). One fit already uses every core.'
        )
    return jax.default_backend() == "cpu"


def _use_cache_folder() -> None:
    if jax.config.values["jax_compilation_cache_dir"] is None:
        with contextlib.suppress(OSError):  # without a cache, kernels are compiled in each run
            folder = cache_folder() / "kernels"
            _drop_damaged(folder)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)


def _drop_damaged(folder: Path) -> None:
    """JAX never replaces an entry that a kill or a full disk cut short. Each is checked once."""
    folder.mkdir(parents=True, exist_ok=True)
    stamp = folder / "checked"
    since = stamp.stat().st_mtime if stamp.exists() else 0
    stamp.touch()
    for entry in folder.glob("*-cache"):
        try:
            if entry.stat().st_mtime >= since:
                content = entry.read_bytes()
                (zlib if content[:1] == b"x" else zstd).decompress(content)
        except OSError, zlib.error, zstd.ZstdError:
            entry.unlink(missing_ok=True)


@functools.cache
def _known(options: tuple[tuple[str, Any], ...]) -> tuple[tuple[str, Any], ...]:
    """Those that this release of XLA accepts. They come and go, and only buy speed."""
    try:
        jax.jit(lambda: 0, compiler_options=dict(options)).lower().compile()
    except jax.errors.JaxRuntimeError:
        return tuple(each for each in options if len(options) > 1 and _known((each,)))
    return options


@functools.lru_cache(_KEPT)
def _compiled(function: Callable[..., Any], options: tuple, static: tuple, *_: Any) -> Any:
    # A function of its own for each shape: JAX frees what it compiled when that is dropped.
    fresh = functools.wraps(function)(functools.partial(function))
    return jax.jit(fresh, static_argnums=static, compiler_options=dict(options))


def _kernel(
    options: dict[str, Any], function: Callable[..., Any], static_argnums: tuple = ()
) -> Any:
    """`jax.jit` with these options for a CPU, in float32. For outermost functions only."""

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        chosen = _known(tuple(options.items())) if on_cpu() else ()
        leaves, structure = jax.tree.flatten(arguments)
        shapes = [getattr(leaf, "shape", ()) for leaf in leaves]
        with _compiling:  # so that threads share one compilation
            jitted = _compiled(function, chosen, static_argnums, structure, *shapes)
        with jax.enable_x64(False):  # whatever the calling program has chosen for itself
            return jitted(*arguments)

    return run


kernel = functools.partial(_kernel, _ELEMENTWISE)
dense_kernel = functools.partial(_kernel, _DENSE)  # for large matrix products
fused_kernel = functools.partial(_kernel, _FUSED)  # for one core, with sums over the last axis


def block_size() -> int:
    """Voxels in one call. Cores wait for each other between calls; more would slow small fits."""
    return 8192 if on_cpu() else 32768


class Tiled:
    """`function(*shared, voxels)`, compiled from a tile of voxels that fits a core's cache, to any.

    `floats(*shared)` is the size of its largest array for one voxel.

    The arrays in `voxels` and in the result have voxels on their last axis. One block shape means
    one compilation, and the same arithmetic for a voxel wherever it is.
    """

    def __init__(self, floats: Callable[..., int], function: Callable[..., Any]) -> None:
        @functools.wraps(function)
        def run_block(shared: tuple, block: Any, count: jax.Array) -> Any:
            if not on_cpu():
                return function(*shared, block)
            tile = 2 ** int(np.log2(np.clip(_TILE_FLOATS / floats(*shared), 16, 256)))
            run_tile = jax.jit(functools.partial(function, *shared))  # traced once, used twice

            def cut(i: Any) -> Any:
                take = functools.partial(jax.lax.dynamic_slice_in_dim, slice_size=tile, axis=-1)
                return once(jax.tree.map(lambda x: take(x, i * tile), block))

            def fill(i: jax.Array, results: Any) -> Any:
                put = functools.partial(jax.lax.dynamic_update_slice_in_dim, axis=-1)
                part = once(run_tile(cut(i)))
                return jax.tree.map(lambda a, x: put(a, x, i * tile), results, part)

            shapes, size = jax.eval_shape(run_tile, cut(0)), block_size()
            blank = jax.tree.map(lambda x: jnp.zeros((*x.shape[:-1], size), x.dtype), shapes)
            return jax.lax.fori_loop(0, (count + tile - 1) // tile, fill, blank)

        self._compiled = fused_kernel(run_block)

    def __call__(self, *arguments: Any) -> Any:
        *shared, voxels = arguments
        return in_blocks(functools.partial(self.on_block, *shared), voxels, block_size())

    def on_block(self, *arguments: Any) -> Any:
        """Takes the shared arguments, a block, and how many of its voxels count."""
        return self._compiled(arguments[:-2], *arguments[-2:])


def tiled(floats: Callable[..., int]) -> Callable[[Callable[..., Any]], Tiled]:
    """A decorator for `Tiled`."""
    return functools.partial(Tiled, floats)


def in_blocks(run: Callable[[Any, Any], Any], voxels: Any, size: int) -> Any:
    """`run(block, count)` on blocks of exactly `size` voxels, joined. The last is filled with 1."""
    total = jax.tree.leaves(voxels)[0].shape[-1]

    def cut(start: int, array: np.ndarray) -> np.ndarray:
        part = array[..., start : start + size]
        block = aligned((*part.shape[:-1], size), part.dtype)
        block[..., : part.shape[-1]], block[..., part.shape[-1] :] = part, 1
        return block

    parts = []
    for start in range(0, total, size):
        count = min(size, total - start)
        results = run(jax.tree.map(functools.partial(cut, start), voxels), np.int32(count))
        parts.append(jax.tree.map(lambda x, count=count: np.asarray(x)[..., :count], results))
    return jax.tree.map(lambda *each: np.concatenate(each, axis=-1), *parts)


def aligned(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """An empty array that starts a cache line. It loads faster, and JAX does not copy it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
