import os
import random
import time
import zlib
from collections import deque
from pathlib import Path

import hydra_zen
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr
from flax import nnx

import mushin
from mushin import multirun
from mushin.core.errors import UsageError
from mushin.engine.traced import runner
from mushin.engine.traced.tuner import Timing, Tuner

DATA = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)


def train(method, lr, seed):
    model = nnx.Linear(3, 1, rngs=nnx.Rngs(jax.random.key(seed)))
    optimizer = nnx.Optimizer(model, method(lr), wrt=nnx.Param)
    losses = []
    for _ in range(3):
        loss, grads = nnx.value_and_grad(lambda model: (model(DATA) ** 2).mean())(model)
        optimizer.update(model, grads)
        losses.append(loss)
    rows = [{"step": 10 * at, "loss": loss} for at, loss in enumerate(losses)]
    arrays = {"step": jnp.arange(3) * 10, "loss": jnp.stack(losses).astype(jnp.bfloat16)}
    return {"z": losses[-1], "rows": rows, "arrays": arrays, "name": method.__name__, "n": seed + 1}


GRID = {
    "seed": multirun(range(3)),
    "method": multirun([optax.sgd, optax.adam]),
    "lr": multirun([0.1, 0.01]),
}


@pytest.fixture
def programs(monkeypatch):
    """The width of each program that is compiled."""
    widths, real = [], runner.Program

    def counted(*arguments):
        program = real(*arguments)
        widths.append(program.width)
        return program

    monkeypatch.setattr(runner, "Program", counted)
    return widths


@pytest.mark.parametrize(("strategy", "widths"), [("loop", [1, 1]), ("vmap", [6, 6])])
def test_the_dataset_is_that_of_a_plain_run_from_one_program_a_method(programs, strategy, widths):
    plain = mushin.sweep(train).run(**GRID)
    traced = mushin.sweep(train, jit=["lr", "seed"], jit_strategy=strategy).run(**GRID)
    xr.testing.assert_allclose(traced, plain, rtol=1e-5)
    assert [(k, v.dtype) for k, v in traced.items()] == [(k, v.dtype) for k, v in plain.items()]
    assert programs == widths


@pytest.mark.parametrize("strategy", ["loop", "vmap"])
def test_a_resume_runs_only_the_new_cells_and_any_chunk_length_shares_a_program(programs, strategy):
    task = mushin.sweep(lambda seed: seed * 2, jit="seed", jit_strategy=strategy, working_dir="w")
    task.run(seed=multirun(range(0, 70, 2)))
    ds = task.run(seed=multirun(range(37)), resume=True)
    assert ds["score"].values.tolist() == list(range(0, 74, 2))
    assert len(programs) == 2
    assert sum(len(path.read_text().splitlines()) for path in Path("w").rglob("*.jsonl")) == 35 + 18


def test_large_seeds_and_named_values_arrive_right():
    @mushin.sweep
    def task(seed, lr, flag):
        draw = jax.random.normal(jax.random.key(seed))
        half = jnp.ones(1, jnp.bfloat16) * lr
        return {"draw": draw, "next": seed + 1, "bits": half.dtype.itemsize, "on": flag}

    grid = {
        "seed": multirun([0, 2**31 - 1, 2**31 + 5, 2**32 - 2]),
        "lr": multirun({"small": 1e-3, "large": 1}),
        "flag": multirun([True, False]),
    }
    traced = task.run(**grid, jit=["seed", "lr", "flag"])
    xr.testing.assert_allclose(traced, task.run(**grid))
    assert traced["next"].max() == 2**32 - 1


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([0, 2**32], "32-bit integers cannot hold.*jax_enable_x64"),
        ([-1, 2**31], "cannot hold"),
        ([0.1, 0.1 + 1e-12], "are the same"),
        ([1.0, 1e-40], "1e-40 does not fit"),
        ([1e39], "does not fit"),
        ([0.5, 2**24 + 1], "does not fit"),
        ([0.1, "auto"], "can be 'auto'"),
    ],
)
def test_values_that_would_change_are_refused(values, message):
    with pytest.raises(UsageError, match=message):
        mushin.sweep(lambda x: x, jit=["x"]).run(x=multirun(values), on_error="nan")


def test_with_64_bits_they_arrive():
    with jax.enable_x64():
        ds = mushin.sweep(lambda x: x, jit=["x"]).run(x=multirun([0.1, 0.1 + 1e-12]))
    assert ds["score"].values.tolist() == [0.1, 0.1 + 1e-12]


def as_float(lr, seed):
    return float(jnp.sin(lr))


def branching(lr, seed):
    return 1 if lr > 0.1 else 0


def numpy_seed(lr, seed):
    np.random.seed(seed)


def python_seed(lr, seed):
    random.seed(seed)


def nnx_seed(lr, seed):
    return nnx.Linear(1, 1, rngs=nnx.Rngs(seed)).kernel[0, 0]


def warmup(lr, seed):
    return optax.warmup_cosine_decay_schedule(0.0, lr, 2, 10)(5)


def dropout(lr, seed):
    return nnx.Dropout(lr, rngs=nnx.Rngs(jax.random.key(0)))(jnp.ones(3)).sum()


def in_a_helper(lr, seed):
    def count(n):
        return sum(range(n))

    return count(seed)


@pytest.mark.parametrize(
    ("task", "name", "line", "fix"),
    [
        (as_float, "'lr'", "float(jnp.sin(lr))", "return it as one"),
        (branching, "'lr'", "if lr > 0.1", "jnp.where"),
        (numpy_seed, "'seed'", "np.random.seed(seed)", "jax.random.key(seed)"),
        (python_seed, "'seed'", "random.seed(seed)", "jax.random.key(seed)"),
        (nnx_seed, "'seed'", "nnx.Rngs(seed)", "nnx.Rngs(jax.random.key(seed))"),
        (warmup, "'lr'", "decay_schedule(", "a peak of 1.0, and multiply its result by lr"),
        (dropout, "'lr'", "nnx.Dropout(lr", "Use only JAX's operations"),
        (in_a_helper, "'seed'", "range(n)", "fori_loop"),
    ],
)
def test_an_untraceable_task_is_told_the_parameter_the_line_and_the_fix(task, name, line, fix):
    with pytest.raises(UsageError) as caught:
        mushin.sweep(task, jit=["lr", "seed"]).run(lr=0.5, seed=multirun([0, 1]), on_error="nan")
    for part in f"Under jit=, {name} has", f"{__file__}, line", line, fix:
        assert part in str(caught.value)


def test_global_random_draws_are_refused_unless_they_repeat():
    def seeded(seed):
        np.random.seed(0)
        return seed + np.random.rand()

    grid = {"seed": multirun([0, 1]), "jit": "seed"}
    assert mushin.sweep(seeded).run(**grid)["score"][0] == pytest.approx(0.5488135)
    fixed = mushin.sweep(lambda seed: seed + np.random.default_rng(0).normal(size=3)[0])
    assert fixed.run(**grid)["score"][0] == pytest.approx(0.12573022)
    generator = np.random.default_rng(0)
    for task in (
        lambda seed: seed + np.random.rand(),
        lambda seed: seed + generator.normal(),
        lambda seed: (seed + np.random.default_rng().normal(size=3)).sum(),
        lambda seed: {"y": seed, "seconds": time.perf_counter()},
    ):
        with pytest.raises(UsageError, match="all seeds would get the same"):
            mushin.sweep(task).run(**grid)
    with pytest.raises(UsageError, match="inside the text"):
        mushin.sweep(lambda seed: f"run {seed}").run(**grid)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (lambda k: {f"loss_{k}": 1.0}, "inside the text"),
        (lambda k: jax.random.bits(jax.random.key(zlib.crc32(f"a{k}".encode()))), "'k' only out"),
        (lambda k: jnp.sin(k if isinstance(k, int) else 0), "'k' only outside"),
        (lambda k: 10**-k, "10.0 [*][*] exponent"),
        (lambda k: xr.DataArray(jnp.ones(2) * k), "cannot return a DataArray"),
    ],
)
def test_what_would_give_other_results_than_a_plain_run_is_refused(task, message):
    with pytest.raises(UsageError, match=message):
        mushin.sweep(task, jit="k").run(k=multirun([1, 2]))


def test_what_resembles_those_gives_the_results_of_a_plain_run():
    @mushin.sweep
    def task(k, unused):
        print(f"Cell {unused}")
        return {"a": 10.0**-k, "b": 2**k, "c": nnx.Variable(jnp.sin(k)), "d": deque([k, 1])}

    grid = {"k": multirun([1, 2]), "unused": multirun([0, 1])}
    xr.testing.assert_allclose(task.run(**grid, jit=["k", "unused"]), task.run(**grid))


def test_wrong_uses_are_refused_before_anything_is_written():
    with pytest.raises(UsageError, match="Did you mean 'seed'"):
        mushin.sweep(lambda seed: 0).run(seed=0, jit="seeds")
    with pytest.raises(UsageError, match="cannot save checkpoints"):
        mushin.sweep(lambda seed, mushin_resume: 0).run(seed=0, jit="seed")
    assert not Path("outputs").exists()


def test_a_config_that_refers_to_a_traced_value_gets_each_cells_own():
    task = mushin.sweep(lambda settings, lr: settings["rate"] * 2, jit="lr")
    ds = task.run(settings=hydra_zen.builds(dict, rate="${lr}"), lr=multirun([1.0, 2.0]))
    assert ds["score"].values.tolist() == [2, 4]


@pytest.mark.filterwarnings("ignore:.*failed, with NaN")
def test_an_error_of_the_task_fails_only_its_own_cells():
    task = mushin.sweep(lambda seed, n: seed + 1 // n, jit="seed", on_error="nan")
    ds = task.run(seed=multirun([0, 1]), n=multirun([0, 1]))
    assert ds["mushin_status"].values.tolist() == [["failed", "completed"]] * 2


def test_chunks_are_sized_to_the_memory(programs, monkeypatch):
    monkeypatch.setattr(runner, "free_bytes", lambda: 3 << 20)
    task = mushin.sweep(lambda seed: jnp.sort(jnp.arange(2**17) * seed)[1], jit="seed")
    ds = task.run(seed=multirun(range(16)), jit_strategy="vmap")
    assert ds["score"].values.tolist() == list(range(16))
    assert programs[0] == 16
    assert programs[-1] <= 6


def test_chunks_shrink_when_xla_runs_out_of_memory(project):
    project.write(
        "train.py",
        """
        import resource, jax.numpy as jnp, psutil, mushin
        from mushin.engine.traced import runner
        runner.free_bytes = lambda: 1 << 50
        real = runner.Program.__call__
        def limited(self, values):
            print(self.width, end=" ")
            used = psutil.Process().memory_info().vms
            resource.setrlimit(resource.RLIMIT_AS, (used + (600 << 20), -1))
            try:
                return real(self, values)
            finally:
                resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        runner.Program.__call__ = limited
        task = mushin.sweep(lambda seed: jnp.full(2**25, seed).at[seed].add(1).cumsum()[9])
        ds = task.run(seed=mushin.multirun(range(8)), jit="seed", jit_strategy="vmap")
        print(*ds.score.values)
        """,
    )
    output = project.run("train.py").stdout
    assert output.startswith("8 4 ")
    assert output.endswith("1 11 21 31 41 51 61 71\n")


def test_four_devices_and_workers_give_the_numbers_of_one(project):
    project.write(
        "train.py",
        """
        import jax, jax.numpy as jnp, numpy as np, mushin
        from flax import nnx
        from mushin.engine.traced import runner
        jax.config.update("jax_num_cpu_devices", 4)
        DATA = jnp.arange(6.0).reshape(2, 3)
        @jax.jit
        def walk(x, lr):
            return jax.lax.scan(lambda x, _: (x - lr * x * DATA.sum(), x), x, length=3)[1]
        @mushin.sweep
        def task(lr, seed):
            start = nnx.Linear(3, 1, rngs=nnx.Rngs(jax.random.key(seed)))(DATA).sum()
            return {"step": range(3), "x": walk(start, lr), "seed2": 2 * seed}
        grid = dict(lr=mushin.multirun([0.1, 0.2, 0.3]), seed=mushin.multirun(range(7)))
        plain, real, spread = task.run(**grid), runner.Program.__call__, set()
        def watched(self, values):
            spread.add(len(self._compiled.output_shardings[0].device_set))
            return real(self, values)
        runner.Program.__call__ = watched
        for options in {"jit_strategy": "loop"}, {"jit_strategy": "vmap"}, {"workers": 2}:
            traced = task.run(**grid, jit=["lr", "seed"], **options)
            np.testing.assert_allclose(traced.x, plain.x, rtol=1e-4, atol=1e-6)
            np.testing.assert_array_equal(traced.seed2, plain.seed2)
        print(spread)
        """,
    )
    assert project.run("train.py").stdout == "{4}\n"


def test_a_kill_loses_only_the_chunk_in_flight(project):
    project.write(
        "train.py",
        """
        import os, time, jax, numpy as np, mushin
        def slow(seed):
            time.sleep(0.6 if os.environ.get("DIE") else 0)
            print(seed, flush=True)
            if seed == 3 and os.environ.get("DIE"):
                os.kill(os.getpid(), 9)
            return np.int32(seed)
        @mushin.sweep(jit="seed", jit_strategy="loop", working_dir="w", resume=True)
        def task(seed):
            return jax.pure_callback(slow, jax.ShapeDtypeStruct((), np.int32), seed)
        task.run(seed=mushin.multirun(range(6)))
        """,
    )
    project.run("train.py", env=os.environ | {"DIE": "1"}, code=-9)
    assert project.run("train.py").stdout.split() == ["3", "4", "5"]


def tune(round_seconds, cells, *, on_cpu, compile_seconds=2.0):
    """The widths that the tuner goes through on a modelled device, and its longest chunk."""
    tuner, widths, longest = Tuner("auto", cells, on_cpu=on_cpu), [], 0.0
    while cells > 0:
        width, rounds = tuner.width, min(tuner.rounds, -(-cells // tuner.width))
        widths += [width] * (widths[-1:] != [width])
        longest = max(longest, rounds * round_seconds(width))
        left = max(cells - rounds * width, 0)
        tuner.observe(Timing(width, round_seconds(width), compile_seconds), left)
        cells = left if tuner.accepts(width) else cells
    return widths, longest


def test_the_tuner_keeps_what_measures_faster():
    assert tune(lambda width: 0.05, 256, on_cpu=False)[0] == [1, 128]
    widths, longest = tune(lambda width: 0.05 * width * (1 + (width > 1)), 2000, on_cpu=True)
    assert (len(widths), widths[-1]) == (3, 1)
    assert longest <= 2.1
    assert tune(lambda width: 0.05 * width**0.5, 2000, on_cpu=True)[0][-1] > 1


def test_the_tuner_compiles_nothing_more_for_a_short_job_and_keeps_long_rounds_narrow():
    assert tune(lambda width: 0.05, 32, on_cpu=True)[0] == [1]
    assert tune(lambda width: 3600.0 * width, 100, on_cpu=False) == ([1, 4, 1], 4 * 3600)


@pytest.mark.parametrize("loop_seconds", [1e-3, 0.1])
@pytest.mark.parametrize(("gain", "is_kept"), [(0.5, False), (1.6, False), (3, True)])
def test_on_a_cpu_only_a_far_faster_vmap_leaves_results(monkeypatch, loop_seconds, gain, is_kept):
    ran = runner.Program.__call__

    def marked(program, values):
        return [output + (program.width > 1) / 2 for output in ran(program, values)]

    def modelled(width, *_):
        return Timing(width, loop_seconds * width / (gain if width > 1 else 1), 1e-3)

    widths = []
    monkeypatch.setattr(runner.Program, "__call__", marked)
    monkeypatch.setattr(runner, "Timing", lambda *a: widths.append(a[0]) or modelled(*a))
    ds = mushin.sweep(lambda shift, seed: seed * 1.0, jit="seed").run(
        shift=multirun([0, 1]), seed=multirun(range(40))
    )
    assert max(widths) > 1
    assert (np.floor(ds["score"]) == ds["seed"]).all()
    assert (ds["score"] != ds["seed"]).any() == is_kept


@pytest.mark.parametrize("cells", [20, 40, 70, 500])
def test_a_lost_trial_of_slow_cells_is_a_small_part_of_the_job(cells):
    widths, _ = tune(lambda width: 3600.0 * width, cells, on_cpu=True)
    assert widths == ([1, 4, 1] if cells > 64 else [1])


@pytest.mark.parametrize("flags", [[True, False], [False, True]])
def test_a_flag_that_only_python_reads_is_refused_in_any_order(flags):
    task = mushin.sweep(lambda decay, lr: lr / 2 if decay is True else lr, jit=["decay", "lr"])
    with pytest.raises(UsageError, match="'decay' only outside"):
        task.run(decay=multirun(flags), lr=multirun([0.5]))


def test_a_trial_is_not_judged_by_another_programs_speed():
    tuner = Tuner("auto", 100, on_cpu=True)
    tuner.observe(Timing(1, 0.1, 0.1), 1000)
    assert tuner.width > 1
    tuner.start_group()
    assert tuner.width == 1


@pytest.mark.parametrize(
    ("flags", "level"), [("", 1), ("--xla_backend_optimization_level=3", None)]
)
def test_a_cpu_compiles_quickly_unless_the_user_set_a_level(monkeypatch, flags, level):
    levels, real = [], jax.stages.Lowered.compile

    def watched(lowered, options):
        levels.append(options.get("xla_backend_optimization_level"))
        return real(lowered, options)

    jax.devices()  # XLA reads its flags now, so that other tests keep theirs.
    monkeypatch.setenv("XLA_FLAGS", flags)
    monkeypatch.setattr(jax.stages.Lowered, "compile", watched)
    mushin.sweep(lambda seed: seed * 2, jit="seed").run(seed=multirun([1]))
    assert levels == [level]


def test_a_task_may_put_a_traced_value_in_a_global():
    settings = {"lr": 0.0}

    @mushin.sweep(jit=["lr"], working_dir="w", resume=True)
    def task(lr):
        settings["lr"] = lr
        return settings["lr"] * 2

    task.run(lr=multirun([1.0, 2.0]))
    assert task.run(lr=multirun([1.0, 2.0, 3.0]))["score"].values.tolist() == [2, 4, 6]


@pytest.mark.parametrize("order", ["C", "F"])
def test_each_program_gets_its_own_copy_of_a_large_array(order):
    def task(seed, shift, data):
        data += shift
        return jnp.asarray(data)[seed, 1]

    data = np.arange(360_000, dtype=np.float32).reshape(600, 600).copy(order)
    ds = mushin.sweep(task, jit="seed").run(
        seed=multirun([0, 1]), shift=multirun([10, 20]), data=data
    )
    assert ds["score"].values.tolist() == [[11, 21], [611, 621]]
    assert data[0, 0] == 0
