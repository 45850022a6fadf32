"""The callback by itself: what it takes, from where, and what it gives back."""

import copy
import math
import threading

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from mushin.core.errors import ResultError, UsageError
from mushin.training.callback import MetricsCallback


def points(curve):
    return dict(zip(curve.step.values.tolist(), curve.values.tolist(), strict=True))


def test_values_of_any_framework_keep_their_digits():
    metrics = MetricsCallback()
    assert metrics
    reused = np.zeros(2)
    for step in (2, np.int64(0), jnp.int32(1)):
        reused += 1
        metrics.log(step, exact=0.1, half=jnp.bfloat16(0.5), val={"by_class": reused}, none=None)
    metrics.log(1, exact=0.1, count=2**60, diverged=math.nan, pair=[jnp.float32(1), 2.0])
    metrics.log(1, diverged=jnp.float32(math.nan))
    assert list(metrics) == ["exact", "half", "val.by_class", "count", "diverged", "pair"]
    assert points(metrics["exact"]) == {0: 0.1, 1: 0.1, 2: 0.1}
    assert points(metrics["half"]) == {0: 0.5, 1: 0.5, 2: 0.5}
    assert points(metrics["val.by_class"]) == {0: [2, 2], 1: [3, 3], 2: [1, 1]}
    assert points(metrics["count"]) == {1: 2**60}
    assert points(metrics["pair"]) == {1: [1, 2]}
    with pytest.raises(KeyError, match="Did you mean 'exact'"):
        metrics["exakt"]


def test_inside_jit_scan_cond_and_grad():
    metrics = MetricsCallback("train")

    def loss_of(weight, step):
        loss = weight**2
        metrics.log(step, loss=loss, rate=0.1, big=loss > 1, low=loss.astype(jnp.bfloat16))
        jax.lax.cond(step % 2 == 1, lambda: metrics.log(step, odd=[step, -step]), lambda: None)
        jax.lax.cond(step < 0, lambda: metrics.log(0, never=1.0), lambda: None)
        return loss

    def update(weight, step):
        return weight - 0.25 * jax.grad(jax.checkpoint(loss_of))(weight, step), None

    jax.jit(lambda weight: jax.lax.scan(update, weight, jnp.arange(4)))(4.0)
    assert points(metrics["train.loss"]) == {0: 16, 1: 4, 2: 1, 3: 0.25}
    assert points(metrics["train.low"]) == points(metrics["train.loss"])
    assert metrics["train.big"].values.tolist() == [True, True, False, False]
    assert set(metrics["train.rate"].values) == {0.1}
    assert points(metrics["train.odd"]) == {1: [1, -1], 3: [3, -3]}
    assert "train.never" not in metrics


def test_as_an_argument_it_compiles_once_and_each_callback_gets_its_own_rows():
    traces = []

    @nnx.jit
    def train_step(model, optimizer, metrics):
        traces.append(1)
        loss, grads = nnx.value_and_grad(lambda model: model(jnp.ones(1)).sum())(model)
        metrics.log(optimizer.step, loss=loss)
        optimizer.update(model, grads)
        return loss

    tx, losses, callbacks = optax.sgd(0.5), [], [MetricsCallback(), MetricsCallback()]
    for seed, metrics in enumerate(callbacks):
        model = nnx.Linear(1, 1, rngs=nnx.Rngs(seed))
        optimizer = nnx.Optimizer(model, tx, wrt=nnx.Param)
        losses.append({step: float(train_step(model, optimizer, metrics)) for step in range(3)})
    assert [points(metrics["loss"]) for metrics in callbacks] == losses
    assert len(traces) == 1


def test_it_can_be_a_carry_or_a_static_argument():
    def body(step, metrics):
        metrics.log(step, square=step**2)
        return metrics

    metrics = jax.lax.fori_loop(0, 3, body, MetricsCallback())
    jax.jit(lambda step, metrics: body(step, metrics) and None, static_argnums=1)(3, metrics)
    assert points(metrics["square"]) == {0: 0, 1: 1, 2: 4, 3: 9}


def test_an_array_of_steps_logs_the_outputs_of_a_scan():
    metrics = MetricsCallback()
    metrics.log(range(3), loss=jnp.array([3.0, 2.0, 1.0]))
    metrics.log(jnp.array([3]), loss=[0.5])
    assert points(metrics["loss"]) == {0: 3, 1: 2, 2: 1, 3: 0.5}
    with pytest.raises(ResultError, match=r"2 steps, and 'loss' with shape \(3,\)"):
        metrics.log([4, 5], loss=np.ones(3))


def test_log_does_not_wait_for_the_device_and_survives_donation():
    @jax.jit
    def slow(x):
        return jax.lax.fori_loop(0, 150, lambda _, x: jnp.tanh(x @ x), x)[0, 0] * 0 + 7

    donating = jax.jit(lambda value: value + 1, donate_argnums=0)
    metrics, matrix = MetricsCallback(), jnp.ones((300, 300))
    for step in range(100):  # A round that compiles, or that the machine holds up, shows nothing.
        value = slow(matrix)
        metrics.log(step, value=value)
        busy = not value.is_ready()
        donating(value)
        if busy and step:
            break
    assert busy
    assert value.is_deleted()
    assert points(metrics["value"]) == dict.fromkeys(range(step + 1), 7)


def test_rows_from_several_threads_all_arrive():
    metrics = MetricsCallback()

    def work(start):
        for step in range(start, 900, 3):
            metrics.log(step, double=jnp.int32(step) * 2)

    threads = [threading.Thread(target=work, args=(start,)) for start in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert points(metrics["double"]) == {step: 2 * step for step in range(900)}


@pytest.mark.parametrize(
    ("step", "values", "message"),
    [
        (0, {"loss": 2.0}, "logged twice at step 0, as 1.0 and 2.0"),
        (1, {"loss": np.ones(2)}, r"with shape \(\), and at step 1 with shape \(2,\)"),
        ("one", {"loss": 1.0}, "finite number"),
        (math.nan, {"loss": 1.0}, "finite number"),
        (1, {"model": object()}, "'model' is a"),
        (1, {"image": np.zeros(200_000)}, "over the limit"),
        (1, {"mushin_status": 1}, "cannot be named"),
        (1, {"a.b": 1, "a": {"b": 2}}, "two metrics named 'a.b'"),
    ],
)
def test_a_bad_row_is_refused_at_once_and_the_others_stay(step, values, message):
    metrics = MetricsCallback()
    metrics.log(0, loss=1.0)
    with pytest.raises(ResultError, match=message):
        metrics.log(step, **values)
    assert points(metrics["loss"]) == {0: 1}


def test_one_step_with_several_values_under_vmap_is_refused():
    metrics = MetricsCallback()
    jax.jit(jax.vmap(lambda value: metrics.log(0, loss=value)))(jnp.arange(2.0))
    with pytest.raises(ResultError, match="average over vmap"):
        dict(metrics)


def test_a_program_compiled_with_a_replaced_callback_is_noticed():
    metrics = MetricsCallback()
    train_step = jax.jit(lambda step: metrics.log(step, loss=1.0))
    train_step(0)
    metrics = MetricsCallback()
    train_step(1)
    with pytest.raises(UsageError, match="as an argument"):
        dict(metrics)


def test_a_copy_has_the_rows_and_goes_its_own_way():
    metrics = MetricsCallback()
    metrics.log(0, loss=1.0)
    twin = copy.deepcopy(metrics)
    twin.log(1, loss=0.5)
    assert points(twin["loss"]) == {0: 1, 1: 0.5}
    assert points(metrics["loss"]) == {0: 1}


def test_without_jax_it_does_not_import_jax(project):
    project.write(
        "plain.py",
        """
        import sys, mushin
        from mushin.training.callback import MetricsCallback

        def task(seed):
            metrics = MetricsCallback()
            metrics.log(0, loss=seed)
            return metrics

        assert mushin.sweep(task).run(seed=3).loss.item() == 3
        assert "jax" not in sys.modules
        """,
    )
    project.run("plain.py")
