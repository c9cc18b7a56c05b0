"""Plays the schedule: one weight a cycle, and what every lane is to do with it."""

from typing import Any

import numpy as np
from amaranth import Elaboratable, Module, Mux, Signal, signed
from amaranth.lib import data

from ivim_bnnet.fpga.formats import WEIGHT_BITS, FixedNetwork
from ivim_bnnet.fpga.gateware.parts import Images, delay, register, rom, shape_of
from ivim_bnnet.fpga.schedule import LayerJob, Schedule, rom_latency


class Sequencer(Elaboratable):
    """After `start`, `order` runs through all jobs without a stall.

    Each field of `order` comes in the cycle in which a lane or its group needs it.
    """

    def __init__(self, fixed: FixedNetwork, schedule: Schedule, images: Images) -> None:
        self._schedule, self._images = schedule, images
        self._weights = np.concatenate([layer.weights.ravel() for layer in fixed.layers])
        neurons = schedule.neurons
        target = {name: shape_of(neurons[name]) for name in ("layer", "bias", "result")}
        order = {
            "operand": range(schedule.lane_words),  # cycle 0: its address in each lane
            "weight": signed(WEIGHT_BITS),  # cycle 2; 0 in a cycle that only pads a row
            "useful": 1,  # cycle 2: this is no such cycle
            "more": 1,  # cycle 3: the row goes on
            "last": 1,  # cycle 3: the row ends
            "target": data.StructLayout(target),  # from cycle 5 after one row's end to the next
        }
        self.start = Signal()
        self.order = Signal(data.StructLayout(order))
        tables = (schedule.rows, schedule.columns, neurons["bias"], self._weights)
        self._latencies = [rom_latency(table.size) for table in tables]
        self.latency = sum(self._latencies) + 8  # no order is under way for longer

    def elaborate(self, platform: Any) -> Module:
        m, schedule, images = Module(), self._schedule, self._images
        row, column, useful, more, last = self._count(m)
        row_latency, column_latency, neuron_latency, weight_latency = self._latencies

        # The row takes two look-ups and the column one, so the quicker of them starts later.
        looked_up = max(row_latency + neuron_latency, column_latency)
        row = delay(m, row, looked_up - row_latency - neuron_latency)
        column = delay(m, column, looked_up - column_latency)
        number = rom(m, images, "rows", row, neuron=schedule.rows).neuron
        neuron = rom(m, images, "neurons", number, **schedule.neurons)
        unit = rom(m, images, "kept", column, unit=schedule.columns).unit

        address = delay(m, neuron.weights + unit)
        weight = rom(m, images, "weights", address, weight=self._weights).weight
        fetched = looked_up + 1 + weight_latency
        useful = delay(m, useful, fetched)
        last = delay(m, last, fetched + 2)
        m.d.comb += [
            self.order.operand.eq(delay(m, neuron.operands + unit, weight_latency)),
            self.order.weight.eq(delay(m, Mux(useful, weight, 0))),
            self.order.useful.eq(delay(m, useful)),
            self.order.more.eq(delay(m, more, fetched + 2)),
            self.order.last.eq(last),
        ]
        target = register(self.order.target.shape())
        neuron = delay(m, neuron, weight_latency + 4)
        with m.If(delay(m, last)):
            m.d.sync += [target[name].eq(neuron[name]) for name, _ in target.shape()]
        m.d.comb += self.order.target.eq(target)
        return m

    def _count(self, m: Module) -> tuple[Any, ...]:
        """Three nested loops: jobs, rows, columns."""
        jobs = LayerJob(*np.array(self._schedule.jobs).T)
        count = len(self._schedule.jobs)
        # Counters run down to -1, so that the end of a loop is a sign bit and not a comparison.
        fields: dict[str, Any] = jobs._asdict() | {
            "rows": jobs.rows - 2,
            "columns": jobs.columns - 1,
            "period": jobs.period - 2,
            "final": (np.arange(count) == count - 1).astype(int),
        }
        running, upcoming = Signal(), Signal(range(count + 1))
        following = rom(m, self._images, "jobs", upcoming, **fields)
        job = register(following.shape())
        row = register(range(self._schedule.rows.size + 1))
        column = register(range(self._schedule.columns.size + 1))
        longest = max(job.period for job in self._schedule.jobs)
        rows_left = register(range(-1, max(job.rows for job in self._schedule.jobs)))
        cycles_left = register(range(-1, longest))
        columns_left = register(range(-longest, longest))
        row_ends = cycles_left[-1]
        job_ends = row_ends & rows_left[-1]

        def start_row(source: Any) -> None:
            m.d.sync += [
                column.eq(source.first_column),
                columns_left.eq(source.columns),
                cycles_left.eq(source.period),
            ]

        with m.If(job_ends | ~running):
            m.d.sync += [job.eq(following), row.eq(following.first_row)]
            m.d.sync += rows_left.eq(following.rows)
            start_row(following)
        with m.Elif(row_ends):
            m.d.sync += [row.eq(row + 1), rows_left.eq(rows_left - 1)]
            start_row(job)
        with m.Else():
            m.d.sync += [
                column.eq(column + 1),
                columns_left.eq(columns_left - 1),
                cycles_left.eq(cycles_left - 1),
            ]

        with m.If(~running):
            m.d.sync += [running.eq(self.start), upcoming.eq(self.start)]
        with m.Elif(job_ends):
            m.d.sync += [running.eq(~job.final), upcoming.eq(upcoming + 1)]

        working = running & job.writes
        return row, column, working & ~columns_left[-1], working & ~row_ends, working & row_ends
