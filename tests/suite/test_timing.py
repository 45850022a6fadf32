from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest

from mushin.suite import BenchmarkConfig, LatencyTask, ThroughputTask, timing

CONFIG = BenchmarkConfig(seq_lens=[4, 8], batch_sizes=[2], n_warmup=2, n_measure=3)


@pytest.fixture
def model(monkeypatch):
    """A model that moves a made-up clock: 7 s to trace; then 1 s twice, and 10, 20 and 60 ms."""
    clock = SimpleNamespace(now=0.0, costs=[])
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def tick(x):
        clock.now += clock.costs.pop(0)
        return x

    def model(x):
        clock.now += 7
        clock.costs = [1, 1, 0.01, 0.02, 0.06]
        return jax.pure_callback(tick, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    return model


def test_latency_leaves_out_compiling_and_warming_up(model):
    metrics = LatencyTask().run(None, model, CONFIG, jax.random.key(0)).metrics
    wanted = {"mean_ms": 30, "p50_ms": 20, "p99_ms": 59.2, "compile_seconds": 7}
    assert metrics == pytest.approx(wanted)
    assert jax.config.jax_enable_compilation_cache


def test_throughput_covers_every_shape(model):
    task = ThroughputTask(inputs=lambda rows, length: jnp.ones((rows, length, 3)))
    metrics = task.run(None, model, CONFIG, jax.random.key(0)).metrics
    wanted = {"tps_b2_t4": 8 / 0.03, "tps_b2_t8": 16 / 0.03, "peak_tps": 16 / 0.03}
    assert metrics == pytest.approx(wanted | {"compile_seconds": 14})
