"""Run the network through a scan slice by slice, holding only the few that it is working on."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from ivim_bnnet.networks.spatial import network
from ivim_bnnet.networks.spatial.graph import ring
from ivim_bnnet.networks.spatial.network import ACROSS, LAYERS, Signals, State, VoxelInputs, Weights
from ivim_bnnet.runtime import cores, one_blas_thread
from ivim_bnnet.stages.spatial.features import Reader, Slice

_ROWS = 1024  # at a time, so that a layer works within a core's own cache


class _Partway(NamedTuple):
    plane: Slice
    inputs: VoxelInputs
    state: State
    shown: Signals


def sweep[T](
    reader: Reader, weights: Weights, finish: Callable[[Slice, network.Posterior], T]
) -> Iterator[T | None]:
    """`finish` for each slice, or None if it has no signal. None is read after its own call."""
    starts = [number for number, distance in enumerate(LAYERS) if distance == ACROSS]
    first, *later = (range(*ends) for ends in pairwise([0, *starts, len(LAYERS)]))

    def read(number: int) -> Slice | None:
        plane = reader.read(number)
        return plane if len(plane.residuals) else None

    def begin(here: Slice, beside: Sequence[Slice | None]) -> _Partway:
        inputs = reader.describe(here, beside)
        state = network.embed(np, weights, inputs)
        progress = _Partway(here, inputs, state, network.show(inputs, state))
        return _advance(weights, first, progress, ())

    def end(here: _Partway | None) -> T | None:
        return here and finish(here.plane, network.head(np, weights, here.inputs, here.state))

    with one_blas_thread(), ThreadPoolExecutor(cores()) as pool:
        stream = _with_neighbours(pool, begin, _ahead(pool, read, range(reader.count)))
        for numbers in later:
            stream = _with_neighbours(pool, partial(_advance, weights, numbers), stream)
        yield from _ahead(pool, end, stream)


def _advance(
    weights: Weights, numbers: range, here: _Partway, beside: Sequence[_Partway | None]
) -> _Partway:
    plane, inputs, state, shown = here
    for number in numbers:
        if LAYERS[number] == ACROSS:
            shown, near = _across(here, beside)
        else:
            near = ring(np, plane.steps, LAYERS[number])
        after = State(*map(np.empty_like, state))
        for start in range(0, len(near), _ROWS):
            rows = slice(start, start + _ROWS)
            part = VoxelInputs(*(x[rows] for x in inputs)), State(*(x[rows] for x in state))
            found = network.layer(np, weights, number, *part, shown, near[rows])
            after.hidden[rows], after.shift[rows] = found
        state, shown = after, network.show(inputs, after)
    return _Partway(plane, inputs, state, shown)


def _across(here: _Partway, beside: Sequence[_Partway | None]) -> tuple[Signals, np.ndarray]:
    """What three slices show, as one table, and the rows in it next to each voxel of `here`."""
    tables, near = [here.shown], []
    for other in beside:
        rows = here.plane.facing(other and other.plane)
        offset = sum(len(table.value) for table in tables)
        near.append(np.where(rows < 0, np.arange(len(rows)), rows + offset))
        tables += [other.shown] if other else []
    return Signals(*map(np.concatenate, zip(*tables, strict=True))), np.stack(near, axis=1)


def _with_neighbours[T](
    pool: ThreadPoolExecutor, work: Callable[[Any, Sequence[Any]], T], items: Iterable[Any]
) -> Iterator[T | None]:
    """`work(item, (the one before, the one after))`. None is a slice without signal."""

    def run(window: tuple) -> T | None:
        (before, here), (_, after) = window
        return None if here is None else work(here, (before, after))

    return _ahead(pool, run, pairwise(pairwise(chain([None], items, [None]))))


def _ahead[T](
    pool: ThreadPoolExecutor, work: Callable[[Any], T], items: Iterable[Any]
) -> Iterator[T]:
    """As `pool.map`, but only one item for each core ahead of its reader."""
    pending: deque[Future[T]] = deque()
    most = cores()
    for item in items:
        pending.append(pool.submit(work, item))
        if len(pending) >= most:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
