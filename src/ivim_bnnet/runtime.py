"""The machine's side of a fit: the cache folder and the cores."""

import ctypes
import functools
import os
import platform
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import platformdirs
from threadpoolctl import ThreadpoolController
lazy from loky import cpu_count

# JAX would take three quarters of a GPU's memory when it starts, and leave none for a second job.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def cache_folder() -> Path:
    """Where trained networks and compiled kernels are kept."""
    return Path(os.environ.get("IVIM_BNNET_CACHE") or platformdirs.user_cache_path("ivim-bnnet"))


def write_whole(path: Path, content: bytes) -> None:
    """Write a file in one step, so that no reader ever sees a part of it."""
    partial = path.parent / f".{uuid.uuid4().hex}.partial"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def cores() -> int:
    """How many cores this process may use, by its affinity and its container's quota."""
    return cpu_count()


@functools.cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[Any]:
    """Our matrices are small and each core has its own, so BLAS's threads would only wait."""
    return _libraries().limit(limits=1, user_api="blas")


def on_all_cores[T](
    work: Callable[..., T], *items: Iterable[Any], done: Callable[[float], object] | None = None
) -> list[T]:
    """`map` in threads, for work that spends its time in NumPy or in a compiled kernel.

    `done` is told the share that is ready, in the caller's thread. What it raises stops the work.
    """
    with one_blas_thread(), ThreadPoolExecutor(cores()) as pool:
        jobs = [pool.submit(work, *each) for each in zip(*items, strict=False)]
        try:
            for number, job in enumerate(jobs, 1):
                job.result()
                if done:
                    done(number / len(jobs))
        finally:
            pool.shutdown(cancel_futures=True)
    return [job.result() for job in jobs]


def release_memory() -> None:
    """glibc keeps what threads have freed for those threads alone: a fifth of a fit's peak."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
