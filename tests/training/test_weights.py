import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import nnx

from mushin.core.errors import StoreError, UsageError
from mushin.training.weights import load_from_checkpoint


class Net(nnx.Module):
    def __init__(self, seed, classes=2, dtype=jnp.float32):
        rngs = nnx.Rngs(seed)
        self.layers = nnx.List([nnx.Linear(3, 4, rngs=rngs, param_dtype=dtype)])
        self.norm = nnx.BatchNorm(4, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)
        self.head = nnx.Linear(4, classes, rngs=rngs)
        self.value = nnx.Param(jnp.float32(seed))
        self.offset = jnp.full(classes, float(seed))

    def __call__(self, x):
        return self.head(self.dropout(self.norm(self.layers[0](x)))) * self.value + self.offset


X = np.arange(15, dtype=np.float32).reshape(5, 3)


@pytest.fixture
def trained():
    model = Net(7)
    model(X)  # Moves the batch statistics and the dropout's counter.
    return model


def save(tree, name="ckpt"):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(Path(name).absolute(), tree)
    return name


def arrays(model):
    def plain(leaf):
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(leaf) if is_key else leaf).tolist()

    return [plain(leaf) for leaf in jax.tree.leaves(nnx.state(model))]


def adam(model):
    return nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)


@pytest.mark.parametrize(
    "tree_of",
    [
        nnx.state,
        lambda model: nnx.to_pure_dict(nnx.state(model)),
        lambda model: {"model": nnx.state(model), "optimizer": nnx.state(adam(model)), "step": 3},
        lambda model: nnx.state((model, adam(model))),
    ],
)
def test_usual_ways_to_save_give_the_model_back(trained, tree_of):
    model = Net(0)
    assert load_from_checkpoint(model, ckpt=save(tree_of(trained))) is model
    assert arrays(model) == arrays(trained)
    np.testing.assert_array_equal(model(X), trained(X))


def test_an_abstract_model_is_filled(trained):
    def parts(net):
        return nnx.Sequential(net.layers[0], net.norm, net.dropout)

    abstract = nnx.eval_shape(lambda: parts(Net(0)))
    model = load_from_checkpoint(abstract, ckpt=save(nnx.state(parts(trained))))
    np.testing.assert_array_equal(model(X), parts(trained)(X))


def test_a_managers_folder_gives_its_highest_step_and_an_optimizer_loads_too(trained):
    optimizer = adam(trained)
    with ocp.CheckpointManager(Path("run/checkpoints").absolute()) as manager:
        for step in (9, 10):
            optimizer.update(trained, nnx.grad(lambda model: model(X).sum())(trained))
            items = {"model": trained, "optimizer": optimizer}
            saves = {name: ocp.args.StandardSave(nnx.state(each)) for name, each in items.items()}
            manager.save(step, args=ocp.args.Composite(notes=ocp.args.JsonSave({}), **saves))
    assert arrays(load_from_checkpoint(Net(0), ckpt="run")) == arrays(trained)
    assert arrays(load_from_checkpoint(adam(Net(0)), ckpt="run")) == arrays(optimizer)
    assert arrays(load_from_checkpoint(Net(0), ckpt="run/checkpoints/9")) != arrays(trained)


def test_a_mismatch_names_the_parameter_and_changes_nothing(trained):
    model = Net(0, classes=3)
    before = arrays(model)
    with pytest.raises(UsageError, match=r"head.kernel has shape \(4, 3\) in the model and \(4, 2"):
        load_from_checkpoint(model, ckpt=save(nnx.state(trained)))
    assert arrays(model) == before
    with pytest.warns(UserWarning, match="head.kernel"):
        load_from_checkpoint(model, ckpt="ckpt", strict=False)
    np.testing.assert_array_equal(model.layers[0].kernel[...], trained.layers[0].kernel[...])


def test_missing_statistics_and_extra_layers_are_refused(trained):
    with pytest.raises(UsageError, match=r"norm\.mean is not in the checkpoint"):
        load_from_checkpoint(Net(0), ckpt=save(nnx.state(trained, nnx.Param), "params"))
    trained.layers.append(nnx.Linear(4, 4, rngs=nnx.Rngs(0)))
    with pytest.raises(UsageError, match=r"layers\.1\.kernel is not in the model"):
        load_from_checkpoint(Net(0), ckpt=save(nnx.state(trained)))


def test_a_model_saved_in_parts_and_without_its_random_state(trained):
    params, _, rest = nnx.state(trained, nnx.Param, nnx.RngState, ...)
    ckpt = save({"params": params, "rest": rest})
    model = load_from_checkpoint(Net(0), ckpt=ckpt, weights_key=["params", "rest"])
    model.eval()
    trained.eval()
    np.testing.assert_array_equal(model(X), trained(X))


def test_two_fitting_parts_need_a_choice(trained):
    ckpt = save({"model": nnx.state(Net(1)), "ema": nnx.state(trained)})
    with pytest.raises(UsageError, match="'ema'; 'model'"):
        load_from_checkpoint(Net(0), ckpt=ckpt)
    with pytest.raises(UsageError, match="Did you mean 'ema'"):
        load_from_checkpoint(Net(0), ckpt=ckpt, weights_key="emma")
    assert arrays(load_from_checkpoint(Net(0), ckpt=ckpt, weights_key="ema")) == arrays(trained)
    model = load_from_checkpoint(Net(0), ckpt=ckpt, weights_key="ema.head", model_attr="head")
    assert arrays(model.head) == arrays(trained.head)
    assert arrays(model.layers) == arrays(Net(0).layers)


def test_an_optimizers_moments_never_pass_for_weights():
    model = nnx.Linear(2, 2, rngs=nnx.Rngs(0))
    ckpt = save(nnx.state(nnx.Optimizer(model, optax.sgd(0.1, momentum=0.9), wrt=nnx.Param)))
    with pytest.raises(UsageError, match="kernel is not in the checkpoint"):
        load_from_checkpoint(model, ckpt=ckpt)


def test_floats_take_the_models_type_but_integers_are_refused(trained):
    model = load_from_checkpoint(Net(0, dtype=jnp.bfloat16), ckpt=save(nnx.state(trained)))
    expected = trained.layers[0].kernel[...].astype(jnp.bfloat16)
    np.testing.assert_array_equal(model.layers[0].kernel[...], expected, strict=True)
    trained.value = nnx.Param(jnp.int8(1))
    with pytest.raises(UsageError, match="value is float32 in the model and int8"):
        load_from_checkpoint(Net(0), ckpt=save(nnx.state(trained), "quantized"))


def test_what_is_no_checkpoint(trained):
    assert load_from_checkpoint(trained, ckpt=None) is trained
    with pytest.raises(UsageError, match="There is no checkpoint"):
        load_from_checkpoint(trained, ckpt="absent")
    with pytest.raises(UsageError, match="holds none"):
        load_from_checkpoint(trained, ckpt=".")
    with pytest.raises(UsageError, match="takes an NNX module first"):
        load_from_checkpoint(Net, ckpt=".")
    save(nnx.state(trained), "best")
    save(nnx.state(trained), "final")
    with pytest.raises(UsageError, match="Give one of: best; final"):
        load_from_checkpoint(trained, ckpt=".")
    for folder in Path("best").rglob("d"):
        shutil.rmtree(folder)
    with pytest.raises(StoreError, match="damaged"):
        load_from_checkpoint(trained, ckpt="best")


def test_the_devices_that_saved_do_not_matter_and_the_models_sharding_stays(project):
    project.write(
        "sharded.py",
        """
        import pathlib, jax, numpy as np, orbax.checkpoint as ocp
        from flax import nnx
        from mushin.training.weights import load_from_checkpoint

        jax.config.update("jax_num_cpu_devices", 4)
        mesh = jax.sharding.Mesh(np.array(jax.devices()), "x")
        sharding = jax.NamedSharding(mesh, jax.P("x"))
        one, other = (nnx.Linear(4, 4, rngs=nnx.Rngs(seed)) for seed in (1, 2))
        for model in (one, other):
            nnx.update(model, jax.device_put(nnx.state(model), sharding))
        with ocp.StandardCheckpointer() as checkpointer:
            checkpointer.save(pathlib.Path("ckpt").absolute(), nnx.state(one))
        load_from_checkpoint(other, ckpt="ckpt")
        assert other.kernel[...].sharding == sharding
        assert (other.kernel[...] == one.kernel[...]).all()
        """,
    )
    project.run("sharded.py")
    model = load_from_checkpoint(nnx.Linear(4, 4, rngs=nnx.Rngs(0)), ckpt="ckpt")
    assert arrays(model) == arrays(nnx.Linear(4, 4, rngs=nnx.Rngs(1)))
