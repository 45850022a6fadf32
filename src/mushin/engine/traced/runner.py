"""Running cells in chunks, each group of them through one compiled program."""

import math
import time
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from mushin.core.errors import StoreError
from mushin.core.grid import Cells
from mushin.core.record import Record
from mushin.core.returns import ResultReader
from mushin.engine.job import Job, Report
from mushin.engine.traced.diagnosis import TraceError
from mushin.engine.traced.groups import groups_of
from mushin.engine.traced.inputs import read_inputs
from mushin.engine.traced.program import Program, device_mesh, free_bytes, is_cpu, on_devices
from mushin.engine.traced.tracing import Trace, trace_task
from mushin.engine.traced.tuner import Timing, Tuner
from mushin.store.journal import JournalWriter


class _Group:
    """The trace of cells that differ only in traced values, and its programs by width."""

    def __init__(self, first: int, trace: Trace) -> None:
        self.first = first
        self.trace = trace
        self.constants = on_devices(trace.constants)
        self.programs: dict[int, tuple[Program, float]] = {}


class ChunkRunner:
    """Runs cells in the order given. Each chunk is in the journal before the next starts."""

    def __init__(self, job: Job, journal: JournalWriter, read: ResultReader) -> None:
        self._job, self._journal, self._read = job, journal, read
        self._inputs = read_inputs(job.jit, job.run.grid, job.arguments)
        self._group_size = math.prod(len(each.values) for each in self._inputs)
        mesh = device_mesh()
        self._devices = mesh.size
        self._tuner = Tuner(
            job.jit_strategy, math.ceil(self._group_size / mesh.size), on_cpu=is_cpu(mesh)
        )
        self._group: _Group | None = None

    def run(self, cells: Iterable[int], report: Report) -> None:
        """Run `cells`, or the chunks of them that start before the deadline."""
        job = self._job
        todo = np.fromiter(cells, np.int64)
        groups = groups_of(todo, job.run.grid, job.jit)
        done = 0
        for end in (*np.flatnonzero(np.diff(groups)) + 1, len(todo)):
            while done < end and time.time() <= job.deadline:
                try:
                    count = self._run_chunk(int(groups[done]), todo[done:end], len(todo) - done)
                except (TraceError, StoreError):
                    raise
                except (Exception, SystemExit) as error:
                    count = self._fail(todo[done:end], error, report)
                else:
                    report(count, 0)
                done += count

    def _fail(self, cells: Cells, error: BaseException, report: Report) -> int:
        """What fails while it is traced or compiled fails for every cell of its group."""
        for cell in cells.tolist():
            report(0, 1)
            self._job.record_failure(self._journal, cell, error)
        return len(cells)

    def _run_chunk(self, first: int, cells: Cells, cells_left: int) -> int:
        """Run the first few of `cells`, and return how many: none if they must run another way."""
        group, tuner = self._group_at(first), self._tuner
        try:
            program, compile_seconds = self._program(group)
            if program.bytes_needed > free_bytes() and tuner.narrow(
                free_bytes() / program.bytes_needed
            ):
                return 0
            chunk = cells[: min(tuner.rounds * program.least, program.most)]
            started = time.perf_counter()
            outputs = program(self._values(chunk))
        except jax.errors.JaxRuntimeError as error:
            if _is_out_of_memory(error) and tuner.narrow(0.5):
                return 0
            raise
        seconds = time.perf_counter() - started
        rounds = math.ceil(len(chunk) / program.least)
        timing = Timing(program.width, seconds / rounds, compile_seconds)
        tuner.observe(timing, (cells_left - len(chunk)) // self._devices)
        if not tuner.accepts(program.width):
            return 0
        each = round(seconds / len(chunk), 6)
        results = map(self._read, group.trace.template.filled(outputs, len(chunk)))
        self._journal.append(*map(Record, chunk.tolist(), [each] * len(chunk), results))
        return len(chunk)

    def _values(self, cells: Cells) -> list[NDArray[Any]]:
        grid = self._job.run.grid
        return [each.values[grid.positions(each.parameter, cells)] for each in self._inputs]

    def _group_at(self, first: int) -> _Group:
        if self._group is None or self._group.first != first:
            self._group = None  # Its constants leave the device before the next group's come.
            job = self._job
            trace = trace_task(
                lambda traced: job.task(**job.arguments(first, traced)),
                self._inputs,
                may_vary=job.may_vary,
            )
            self._group = _Group(first, trace)
            self._tuner.start_group()
        return self._group

    def _program(self, group: _Group) -> tuple[Program, float]:
        width = self._tuner.width
        if width not in group.programs:
            started = time.perf_counter()
            program = Program(group.trace, group.constants, self._inputs, width, self._group_size)
            group.programs[width] = program, time.perf_counter() - started
        return group.programs[width]


def _is_out_of_memory(error: Exception) -> bool:
    return "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower()
