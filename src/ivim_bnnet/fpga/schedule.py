"""The accelerator's program: which weights it multiplies, in which cycle.

Every lane holds one voxel, and all lanes do the same product in the same cycle. The masks are
fixed, so the whole order of work and every wait is settled here, and the gateware never stalls.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.fpga.formats import FixedNetwork
from ivim_bnnet.fpga.model import WORDS

DEFAULT_LANES, MAX_LANES = 64, 1024
LARGEST_GROUP = 16  # lanes that share an activation unit; more would spread a signal too far
BANK_WORDS = 8192  # of a ROM bank

# The gateware's timing, in cycles.
WRITE_BACK = 13  # from a row's last read until the first lane of a group can read its result
SAMPLE_PERIOD = 20  # the moments unit's time for one pass of one voxel
SWEEP_START = 4  # and what it needs beyond that, once a pass
WORD_PERIOD = 5  # between two words of the output stream


class LayerJob(NamedTuple):
    """One layer of one sub-network in one pass: a dot product for each of its rows."""

    first_row: int  # in `Schedule.rows`
    rows: int
    first_column: int  # in `Schedule.columns`
    columns: int
    period: int  # cycles a row: `columns`, or more if results would come too fast
    writes: bool  # False for a job that only waits


@dataclass(frozen=True, eq=False)
class Schedule:
    """The jobs for one batch of voxels, and the tables that they point into."""

    lanes: int
    group: int
    jobs: list[LayerJob]
    rows: np.ndarray  # lists of neurons
    columns: np.ndarray  # lists of the units that a pass keeps
    neurons: dict[str, np.ndarray]  # what the gateware looks up for each neuron
    lane_words: int  # of a lane's memory: the inputs, then every hidden unit
    cycles: int  # for a full batch, with both streams; pipeline latency adds about a hundred

    @property
    def products(self) -> int:
        """The multiply-adds that one voxel needs."""
        return sum(job.rows * job.columns for job in self.jobs)


class _Step(NamedTuple):
    layer: int
    subnetwork: int
    rows: np.ndarray
    columns: np.ndarray


class _Lists:
    """Lists of numbers end to end, each stored once."""

    def __init__(self) -> None:
        self.words: list[int] = []
        self._starts: dict[bytes, int] = {}

    def start_of(self, numbers: np.ndarray) -> int:
        if numbers.tobytes() not in self._starts:
            self._starts[numbers.tobytes()] = len(self.words)
            self.words += numbers.tolist()
        return self._starts[numbers.tobytes()]


def rom_latency(words: int) -> int:
    """Cycles from a ROM's address to its word."""
    return -(-words // BANK_WORDS) + 3


def make_schedule(fixed: FixedNetwork, lanes: int | None = None) -> Schedule:
    """Order the work for `lanes` voxels at a time: by default 64, or as many as are of use."""
    if lanes is not None and not 1 <= lanes <= MAX_LANES:
        raise InputError(f"--lanes must be from 1 to {MAX_LANES}, not {lanes}.")
    lanes = lanes or min(DEFAULT_LANES, useful_lanes(fixed))
    steps = list(_steps(fixed))
    group = _group_size(steps, lanes)
    last = len(fixed.layers) - 1
    width = fixed.layers[0].biases.shape[1]
    shortest = rom_latency(2 * len(steps)) + 1  # a job lasts while the next one is fetched
    rows, columns, jobs, now = _Lists(), _Lists(), [], 0
    written: dict[tuple[int, int], int] = {}  # when a layer of a sub-network can be read
    swept = 0  # when the moments unit has taken the previous pass's logits
    for step in steps:
        ready = written.get((step.layer - 1, step.subnetwork), 0)
        if step.layer == last:
            ready = max(ready, swept)
        if ready > now:
            jobs.append(LayerJob(0, 1, 0, 0, max(ready - now, shortest), writes=False))
            now += jobs[-1].period
        neurons = 4 * width * step.layer + step.subnetwork * (width if step.layer < last else 1)
        job = LayerJob(
            first_row=rows.start_of(neurons + step.rows),
            rows=step.rows.size,
            first_column=columns.start_of(step.columns),
            columns=step.columns.size,
            period=max(step.columns.size, group, -(-shortest // step.rows.size)),
            writes=True,
        )
        jobs.append(job)
        now += job.rows * job.period
        written[step.layer, step.subnetwork] = now - 1 + WRITE_BACK + group - 1
        if (step.layer, step.subnetwork) == (last, 3):
            swept = now + SWEEP_START + SAMPLE_PERIOD * lanes
    return Schedule(
        lanes=lanes,
        group=group,
        jobs=jobs,
        rows=np.array(rows.words),
        columns=np.array(columns.words),
        neurons=_neurons(fixed),
        lane_words=fixed.volumes + 4 * width * last,
        cycles=swept + lanes * (fixed.volumes + len(WORDS) * WORD_PERIOD),
    )


def useful_lanes(fixed: FixedNetwork) -> int:
    """The most lanes that the one moments unit keeps up with in an average pass."""
    hidden = range(1, len(fixed.layers) - 1)
    cycles = sum(s.rows.size * s.columns.size for s in _steps(fixed) if s.layer in hidden)
    return max(1, cycles // (fixed.passes * SAMPLE_PERIOD))


def _steps(fixed: FixedNetwork) -> Iterator[_Step]:
    """Layer 1 once, then the others for each pass, without the units that it drops.

    The four sub-networks take turns, so that none waits for its own results.
    """
    every = np.arange(fixed.layers[0].biases.shape[1])
    for subnetwork in range(4):
        yield _Step(0, subnetwork, every, np.arange(fixed.volumes))
    hidden = len(fixed.layers) - 1
    for masks in fixed.masks:
        kept = [[every[mask] for mask in layer] for layer in masks]
        kept += [[every] * 4] * (hidden - len(masks)) + [[every[:1]] * 4]
        for layer in range(1, hidden + 1):
            for subnetwork in range(4):
                if kept[layer][subnetwork].size:
                    yield _Step(
                        layer, subnetwork, kept[layer][subnetwork], kept[layer - 1][subnetwork]
                    )


def _group_size(steps: list[_Step], lanes: int) -> int:
    """A group's results leave one a cycle, so shorter rows are padded: by 3% in all, at most."""
    rows, columns = np.array([(step.rows.size, step.columns.size) for step in steps]).T
    sizes = range(1, LARGEST_GROUP + 1)
    cycles = {size: rows @ np.maximum(columns, size) for size in sizes}
    largest = max(size for size in sizes if cycles[size] <= 1.03 * cycles[1])
    groups = -(-lanes // largest)
    return -(-lanes // groups)


def _neurons(fixed: FixedNetwork) -> dict[str, np.ndarray]:
    """Layer by layer: where the weights and operands start, and where the result goes."""
    tables, weights, operands, results = [], 0, 0, fixed.volumes
    for i, layer in enumerate(fixed.layers):
        _, outputs, inputs = layer.weights.shape
        neuron = np.arange(4 * outputs)
        is_last = i == len(fixed.layers) - 1
        tables.append(
            {
                "weights": weights + neuron * inputs,
                "operands": operands + neuron // outputs * (inputs if i else 0),
                "result": neuron if is_last else results + neuron,
                "layer": np.full(neuron.size, i),
                "bias": layer.biases.ravel(),
            }
        )
        weights, operands, results = weights + layer.weights.size, results, results + neuron.size
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
