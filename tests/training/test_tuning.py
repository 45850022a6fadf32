import functools
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import yaml
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st
from tqdm import tqdm

from mushin.core.errors import UsageError
from mushin.training.batch_size import _divisors, _largest, tune_batch_size
from mushin.training.learning_rate import tune_learning_rate
from mushin.training.pins import PinFile

RNG = np.random.default_rng(0)
X = RNG.normal(size=(96, 4)).astype(np.float32)
Y = X @ RNG.normal(size=(4, 1)).astype(np.float32)
BATCHES = [(X, Y)]


def linear(seed=0):
    return nnx.Linear(4, 1, rngs=nnx.Rngs(seed))


def mse(model, batch):
    return ((model(batch[0]) - batch[1]) ** 2).mean()


def batch_pin(loss_fn=mse, model=None, **options):
    options = {"effective_batch_size": 96} | options
    return tune_batch_size(model or linear(), optax.adam(0.1), loss_fn, (X[:5], Y[:5]), **options)


def rate_pin(model=None, optimizer=optax.sgd, loss_fn=mse, batches=BATCHES, **options):
    return tune_learning_rate(model or linear(), optimizer, loss_fn, batches, **options)


def greedy(model, batch, most=30):
    """Asks XLA for terabytes on a batch above `most`."""
    loss = mse(model, batch)
    if len(batch[0]) > most:
        return loss + jnp.sort(jax.random.normal(jax.random.key(0), (2**21, 2**21))).sum()
    return loss


def test_a_real_out_of_memory_error_leads_to_the_largest_divisor_that_runs():
    pin = batch_pin(greedy, max_memory=1e30)
    assert (pin.device_batch_size, pin.accumulation_steps, pin.effective_batch_size) == (24, 4, 96)
    with pytest.raises(UsageError, match="Not even one example fits: RESOURCE_EXHAUSTED"):
        batch_pin(functools.partial(greedy, most=0), max_memory=1e30, pin_path="never.yaml")
    assert not Path("never.yaml").exists()


def test_any_other_error_is_not_taken_for_lack_of_memory():
    def broken(model, batch):
        raise RuntimeError("a bug")

    with pytest.raises(RuntimeError, match="a bug"):
        batch_pin(broken)
    with pytest.raises(UsageError, match="Return the mean"):
        batch_pin(lambda model, batch: model(batch[0]))


@given(st.integers(1, 5000), st.integers(1, 6000))
def test_the_search_finds_what_trying_every_size_finds(total, limit):
    found = _largest(_divisors(total), lambda size: "too large" if size > limit else None)
    assert found == max(size for size in range(1, limit + 1) if total % size == 0)


@pytest.mark.filterwarnings("ignore:.*for other settings")
def test_every_split_gives_the_updates_of_the_whole_batch():
    def trained(batch_size, tx):
        model = linear()
        optimizer = nnx.Optimizer(model, tx, wrt=nnx.Param)
        step = nnx.jit(lambda m, o, batch: o.update(m, nnx.grad(mse)(m, batch)))
        for start in [*range(0, 96, batch_size)] * 3:
            step(model, optimizer, (X[start:][:batch_size], Y[start:][:batch_size]))
        return model.kernel[...]

    pins = [batch_pin(), batch_pin(max_memory=1000), batch_pin(max_memory=700, num_devices=2)]
    assert len({(pin.device_batch_size, pin.accumulation_steps) for pin in pins}) == 3
    assert [pin.accumulation_steps > 1 for pin in pins] == [False, True, True]
    whole = trained(96, optax.adam(0.1))
    for pin in pins:
        split = trained(pin.batch_size, optax.MultiSteps(optax.adam(0.1), pin.accumulation_steps))
        np.testing.assert_allclose(split, whole, rtol=1e-4)


def test_a_pin_is_reused_as_edited_until_retune():
    first = batch_pin()
    assert (first.searched, first.device_batch_size) == (True, 96)
    text = first.pin_path.read_text()
    first.pin_path.write_text(text.replace("device_batch_size: 96", "device_batch_size: 12"))
    again = batch_pin(model=linear(seed=1))
    assert (again.searched, again.device_batch_size, again.accumulation_steps) == (False, 12, 8)
    assert batch_pin(retune=True) == first
    assert first.pin_path.read_text() == text


def dropping(rate):
    return nnx.Sequential(nnx.Dropout(rate, rngs=nnx.Rngs(0)), linear(), nnx.relu)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda: {"model": dropping(0.02)}, "model"),
        (lambda: {"model": nnx.Sequential(*dropping(0.01).layers[:2], nnx.gelu)}, "model"),
        (lambda: {"optimizer": functools.partial(optax.sgd, momentum=0.5)}, "optimizer"),
        (lambda: {"loss_fn": lambda model, batch: 2 * mse(model, batch)}, "loss_fn"),
        (lambda: {"batches": [(X, 2 * Y)]}, "data"),
        (lambda: {"batches": [(X[:90], Y[:90])]}, "batch"),
        (lambda: {"max_lr": 20}, "range"),
    ],
)
@pytest.mark.filterwarnings("ignore:The loss was still falling")
def test_a_pin_for_other_settings_is_kept_and_not_used(change, named):
    first = rate_pin(dropping(0.01))
    with pytest.warns(UserWarning, match=f"other settings: {named} was"):
        assert rate_pin(**{"model": dropping(0.01)} | change()).searched
    again = rate_pin(dropping(0.01))
    assert (again.searched, again.learning_rate) == (False, first.learning_rate)


@pytest.mark.parametrize("scale", [1, 100])
def test_the_rate_is_stable_and_useful_by_the_theory_of_least_squares(scale):
    pin = rate_pin(batches=[(X * scale, Y * scale)], min_lr=1e-9)
    inputs = np.c_[X * scale, np.ones(len(X))]
    diverges_above = 1 / np.linalg.eigvalsh(inputs.T @ inputs / len(X)).max()
    assert diverges_above / 100 < pin.learning_rate < diverges_above / 2
    assert diverges_above < pin.rates[-1] < 10


@pytest.mark.filterwarnings("ignore:Using 'Module.sow")
def test_the_model_is_untouched_with_its_statistics_and_random_state():
    class Sowing(nnx.Module):
        def __call__(self, x):
            self.sow(nnx.Intermediate, "seen", x)
            return x

    model = nnx.Sequential(nnx.BatchNorm(4, rngs=nnx.Rngs(0)), dropping(0.01), Sowing())
    before = jax.tree.leaves(nnx.state(model))
    rate_pin(model, loss_fn=lambda model, batch: (mse(model, batch), "more"))
    batch_pin(model=model)
    after = jax.tree.leaves(nnx.state(model))
    assert all(old is new and not old.is_deleted() for old, new in zip(before, after, strict=True))


def test_a_reused_pin_plots_and_leaves_an_iterator_where_the_search_did():
    pins, left = [], []
    for _ in range(2):
        batches = iter(BATCHES * 200)
        pins.append(rate_pin(batches=batches))
        left.append(len(list(batches)))
    assert [pin.searched for pin in pins] == [True, False]
    assert left == [99, 99]
    each_batch, _, chosen = pins[1].plot("range.png").lines
    np.testing.assert_array_equal(each_batch.get_xydata().T, [pins[0].rates, pins[0].losses])
    assert chosen.get_xdata()[0] == pins[0].learning_rate
    assert Path("range.png").read_bytes().startswith(b"\x89PNG")


def test_wrapped_optimizers_get_the_rate_too():
    plain = rate_pin().learning_rate
    injected = rate_pin(optimizer=optax.inject_hyperparams(optax.sgd), pin_path="injected.yaml")
    assert injected.learning_rate == plain
    accumulating = rate_pin(
        optimizer=lambda rate: optax.MultiSteps(optax.sgd(rate), 2), steps=200, pin_path="two.yaml"
    )
    assert accumulating.learning_rate == pytest.approx(plain, rel=0.3)


def test_named_data_may_come_in_any_order():
    assert rate_pin(data_name="lines").searched
    assert not rate_pin(batches=[(X[::-1], Y[::-1])], data_name="lines").searched


NOISE = [(X[:8], each) for each in RNG.normal(size=(101, 8, 1)).astype(np.float32) * 100]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rate_pin(batches=NOISE), "did not fall clearly"),
        (lambda: rate_pin(loss_fn=lambda model, batch: 1.0), "did not fall clearly"),
        (lambda: rate_pin(batches=[(X * np.nan, Y)]), "not finite after 0 updates"),
        (lambda: rate_pin(batches=iter(BATCHES * 5)), "ran out after 5"),
        (lambda: rate_pin(batches=[]), "batches is empty"),
        (lambda: rate_pin(batches=(X, Y)), "one batch"),
        (lambda: rate_pin(optimizer=optax.adam(0.1)), r"not optax.adam\(1e-3\)"),
        (lambda: rate_pin(min_lr=1, max_lr=0.1), "min_lr < max_lr"),
        (lambda: batch_pin(effective_batch_size=100, num_devices=8), "such as 104, or 5 of"),
        (lambda: batch_pin(effective_batch_size=0.5), "whole number"),
        (lambda: batch_pin(max_memory="8GB"), "number of bytes"),
        (lambda: batch_pin(pin_path="."), "Is a directory"),
    ],
)
def test_what_cannot_be_tuned_pins_nothing(call, message):
    with pytest.raises(UsageError, match=message):
        call()
    assert not list(Path().glob("*.yaml"))


@pytest.mark.parametrize("typed", ["3e-4", "3.0E-4", "'0.0003'", "0.0003  # by hand"])
def test_a_rate_as_people_type_it_in_a_file_as_windows_saves_it(typed):
    pin = rate_pin()
    text = pin.pin_path.read_text().replace(f"rate: {pin.learning_rate}", f"rate: {typed}")
    pin.pin_path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert rate_pin().learning_rate == 3e-4


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("size: 96\n  s", "size: 7\n  s", "must divide 96"),
        ("size: 96\n  s", "size: 96\n  device_batch_size: 48\n  s", "repeated on line 6"),
        ("pins:\n", "pins:\n<<<<<<< HEAD\n", "line 5"),
        ("format: 1", "format: 2", "format 2"),
        ("format: 1", "lr: 0.1", "keys 'format' and 'pins'"),
    ],
)
def test_a_damaged_pin_file_is_named_and_left_alone(old, new, message):
    path = batch_pin().pin_path
    damaged = path.read_text().replace(old, new, 1)
    path.write_text(damaged)
    with pytest.raises(UsageError, match=message):
        batch_pin()
    assert path.read_text() == damaged


def test_a_pin_file_of_format_1_opens():
    path = shutil.copy(Path(__file__).parent / "fixtures" / "pins-v1.yaml", "pins.yaml")
    pin, searched = PinFile(path, "learning_rate").pinned({"data": "digits"}, dict, retune=False)
    assert (pin["learning_rate"], searched) == (0.0021, False)


def test_parallel_cells_search_once_for_each_setting_and_share_the_file(project):
    project.write(
        "tune.py",
        """
        import numpy as np, optax, mushin
        from flax import nnx
        from mushin.training.batch_size import tune_batch_size
        from mushin.training.learning_rate import tune_learning_rate

        X = np.random.default_rng(0).normal(size=(32, 4))

        class Net(nnx.Module):
            def __init__(self, width, seed):
                self.linear = nnx.Linear(4, width, rngs=nnx.Rngs(seed))

            def __call__(self, x):
                return self.linear(x)

        def loss_fn(model, batch):
            return (model(batch) ** 2).mean()

        def experiment(width, seed):
            model = Net(width, seed)
            rate = tune_learning_rate(model, optax.sgd, loss_fn, [X], pin_path="pins/all.yaml")
            size = tune_batch_size(
                model, optax.sgd(seed), loss_fn, X, effective_batch_size=8, pin_path="pins/all.yaml"
            )
            return {"rate": rate.learning_rate, "searches": rate.searched + size.searched}

        if __name__ == "__main__":
            grid = {"width": mushin.multirun([1, 2]), "seed": mushin.multirun([1, 2])}
            ds = mushin.sweep(experiment).run(**grid, workers=2)
            assert (ds.rate.max("seed") == ds.rate.min("seed")).all()
            print(ds.searches.sum().item())
        """,
    )
    assert project.run("tune.py").stdout == "4\n"
    assert len(yaml.safe_load(Path("pins/all.yaml").read_text())["pins"]) == 4
    project.edit("tune.py", "workers=2", "workers=1")
    assert project.run("tune.py").stdout == "0\n"


def test_a_loader_that_shuffles_is_left_the_same_with_a_pin_as_without():
    class Loader:
        epoch = 0

        def __iter__(self):
            self.epoch += 1
            return iter(BATCHES * 8)

    searching, pinned = Loader(), Loader()
    assert [rate_pin(batches=each).searched for each in (searching, pinned)] == [True, False]
    assert searching.epoch == pinned.epoch == 13


def test_a_progress_bar_around_a_short_iterator_runs_out_and_does_not_hang():
    with pytest.raises(UsageError, match="ran out after 3"):
        rate_pin(batches=tqdm(iter(BATCHES * 3), disable=True))


def test_a_schedule_that_cannot_be_traced_is_refused_with_the_fix():
    def optimizer(rate):
        return optax.sgd(optax.warmup_cosine_decay_schedule(0, rate, 5, 100))

    with pytest.raises(UsageError, match="Leave the schedule out"):
        rate_pin(optimizer=optimizer)
