"""The tasks that time a model's forward pass."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from mushin.benchmark.task import TaskResult
from mushin.suite.config import BenchmarkConfig, whole
from mushin.suite.jitting import forward, jitted
from mushin.suite.plugin import BenchmarkTask, vocab_size_of

InputsFn = Callable[[int, int], Any]
ForwardFn = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class _Timing:
    compile_seconds: float
    seconds: list[float]


class _TimingTask(BenchmarkTask):
    def __init__(self, *, inputs: InputsFn | None = None, forward: ForwardFn = forward) -> None:
        self.inputs, self.forward = inputs, forward

    def _time(
        self, paradigm: Any, model: Any, config: BenchmarkConfig, rng: Any, shape: tuple[int, int]
    ) -> _Timing:
        import jax

        if self.inputs is None:
            inputs = jax.random.randint(rng, shape, 0, vocab_size_of(paradigm, model) or 2)
        else:
            inputs = jax.device_put(self.inputs(*shape))
        program, weights = jitted(self.forward, model)
        jax.block_until_ready((weights, inputs))
        with _without_compilation_cache():
            start = time.perf_counter()
            compiled = program.lower(weights, inputs).compile()
            compile_seconds = time.perf_counter() - start
        seconds = []
        for _ in range(config.n_warmup + config.n_measure):
            start = time.perf_counter()
            jax.block_until_ready(compiled(weights, inputs))
            seconds.append(time.perf_counter() - start)
        return _Timing(compile_seconds, seconds[config.n_warmup :])


@contextmanager
def _without_compilation_cache() -> Iterator[None]:
    """With the cache on, every seed but the first would time a look-up."""
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    def switch(on: bool) -> None:
        jax.config.update("jax_enable_compilation_cache", on)
        compilation_cache.reset_cache()  # JAX reads the setting once.

    before = jax.config.values["jax_enable_compilation_cache"]
    switch(False)
    try:
        yield
    finally:
        switch(before)


class LatencyTask(_TimingTask):
    """Milliseconds for one compiled forward pass: mean, p50 and p99, with compile time apart.

    Args:
        batch_size: By default, the smallest of the config's `batch_sizes`.
        seq_len: By default, the largest of the config's `seq_lens`.
        inputs: `(batch_size, seq_len) -> x`, for a model that does not take token ids.
        forward: `(model, x) -> outputs`, in place of calling the model.

    Example:
        >>> LatencyTask(inputs=lambda batch_size, _: jnp.zeros((batch_size, 28, 28, 1)))
    """

    name = "latency"

    def __init__(
        self,
        batch_size: int | None = None,
        seq_len: int | None = None,
        *,
        inputs: InputsFn | None = None,
        forward: ForwardFn = forward,
    ) -> None:
        super().__init__(inputs=inputs, forward=forward)
        self.batch_size = None if batch_size is None else whole("batch_size", batch_size)
        self.seq_len = None if seq_len is None else whole("seq_len", seq_len)

    def run(self, paradigm: Any, model: Any, config: BenchmarkConfig, rng: Any) -> TaskResult:
        """Time `config.n_measure` calls, waiting for the device after each."""
        shape = self.batch_size or min(config.batch_sizes), self.seq_len or max(config.seq_lens)
        timing = self._time(paradigm, model, config, rng, shape)
        milliseconds = 1000 * np.array(timing.seconds)
        metrics = {
            "mean_ms": float(milliseconds.mean()),
            "p50_ms": float(np.percentile(milliseconds, 50)),
            "p99_ms": float(np.percentile(milliseconds, 99)),
            "compile_seconds": timing.compile_seconds,
        }
        return TaskResult(self.name, metrics)


class ThroughputTask(_TimingTask):
    """Tokens a second through the compiled forward pass, at each batch size and length.

    `tps_b8_t64` is for batches of 8 × 64 tokens, and `peak_tps` is the highest.

    Args:
        inputs: `(batch_size, seq_len) -> x`, for a model that does not take token ids.
        forward: `(model, x) -> outputs`, in place of calling the model.

    Example:
        >>> BenchmarkSuite([ThroughputTask()], BenchmarkConfig(batch_sizes=[1, 32]))
    """

    name = "throughput"

    def run(self, paradigm: Any, model: Any, config: BenchmarkConfig, rng: Any) -> TaskResult:
        """Time `config.n_measure` calls for each shape, waiting for the device after each."""
        rates, compile_seconds = {}, 0.0
        for rows, length in itertools.product(config.batch_sizes, config.seq_lens):
            timing = self._time(paradigm, model, config, rng, (rows, length))
            rates[f"tps_b{rows}_t{length}"] = rows * length / float(np.mean(timing.seconds))
            compile_seconds += timing.compile_seconds
        totals = {"peak_tps": max(rates.values()), "compile_seconds": compile_seconds}
        return TaskResult(self.name, rates | totals)
