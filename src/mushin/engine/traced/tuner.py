"""Choosing, from the chunks that have run, how wide and how long the next one is."""

import math
from dataclasses import dataclass

_CHUNK_SECONDS = 1.0
_LONGEST_ROUND_SECONDS = 30.0
_FIRST_PINNED_WIDTH = 32
_WIDEST = 4096
_CLEAR_GAIN = 0.9
_GAIN_BEYOND_NOISE = 0.5


@dataclass(frozen=True)
class Timing:
    """How fast a width ran, and what it cost to compile."""

    width: int
    round_seconds: float
    compile_seconds: float

    @property
    def cell_seconds(self) -> float:
        """The time that one device spends on a cell."""
        return self.round_seconds / self.width


class Tuner:
    """Starts with a loop, tries a wider `vmap` if that could repay its compilation, keeps the best.

    Trials run real cells. But `vmap` rounds otherwise than the loop, and training amplifies that.
    On a CPU they are often about as fast, and other load must not decide a result: there the loop
    gives way only to a large gain, and a trial that loses is thrown away.

    Counts of cells are for one device.
    """

    def __init__(self, strategy: str, group_cells: int, *, on_cpu: bool) -> None:
        self._on_cpu = on_cpu
        self._group_cells = group_cells
        self._widest = 1 if strategy == "loop" else min(group_cells, _WIDEST)
        first = _FIRST_PINNED_WIDTH if strategy == "vmap" else 1
        self.width = self._even(min(first, self._widest))
        self._best: Timing | None = None
        self._last: Timing | None = None
        self._first_round_seconds = math.inf
        self._chunks = 0

    def start_group(self) -> None:
        """Another program may be slower by any factor, so its first chunk is one round again."""
        self._last = None
        if self._best and self._best.width < self.width:  # A trial cannot span two programs.
            self.width = self._best.width

    def accepts(self, width: int) -> bool:
        """Whether the results of the chunk just observed, of this width, are to be kept."""
        return width == 1 or not self._loop_leads

    @property
    def _loop_leads(self) -> bool:
        return self._on_cpu and self._best is not None and self._best.width == 1

    @property
    def rounds(self) -> int:
        """How many rounds the next chunk has: about a second's worth, as a kill loses them."""
        if self._last is None or self._last.width != self.width:
            return 1
        # A first round is mostly overhead, so the second chunk is a short one to measure by.
        seconds = _CHUNK_SECONDS if self._chunks > 1 else _CHUNK_SECONDS / 100
        return max(1, int(seconds / self._last.round_seconds))

    def observe(self, timing: Timing, cells_left: int) -> None:
        """Take in a chunk that ran, and set `width` for the next."""
        is_new = self._last is None or self._last.width != timing.width
        self._chunks = 1 if is_new else self._chunks + 1
        self._last = timing
        self._first_round_seconds = min(self._first_round_seconds, timing.round_seconds)
        if is_new and timing.round_seconds < _CHUNK_SECONDS / 100:
            return
        best, gain = self._best, _GAIN_BEYOND_NOISE if self._loop_leads else _CLEAR_GAIN
        if best and best.width < timing.width and timing.cell_seconds > gain * best.cell_seconds:
            self.width = self._widest = best.width
            return
        self._best = timing
        self.width = self._next_width(timing, cells_left)

    def narrow(self, share: float) -> bool:
        """Memory holds only `share` of this width. False if it cannot be narrower."""
        if self.width == 1:
            return False
        self.width = self._widest = max(1, min(int(self.width * share), self.width - 1))
        return True

    def _next_width(self, timing: Timing, cells_left: int) -> int:
        longest = max(_LONGEST_ROUND_SECONDS, 1.5 * self._first_round_seconds)
        # A wider `vmap` often loses on a CPU, so there it is tried on a small part of a long job.
        payback, part = (6.0, 16) if self._on_cpu else (1.5, 1)
        seconds_left = cells_left * timing.cell_seconds
        if seconds_left < payback * timing.compile_seconds or timing.round_seconds > longest:
            return timing.width
        in_time = max(4 * timing.width, int(longest / timing.cell_seconds))
        if self._on_cpu:
            in_time = min(in_time, max(4 * timing.width, int(_CHUNK_SECONDS / timing.cell_seconds)))
        wider = self._even(max(1, min(in_time, cells_left // part, self._widest)))
        least = 4 if self._loop_leads else 2 * timing.width  # Two cells cannot halve the time.
        return wider if wider >= least else timing.width

    def _even(self, width: int) -> int:
        """The least width that needs no more rounds, so that the last is nearly full."""
        return math.ceil(self._group_cells / math.ceil(self._group_cells / width))
