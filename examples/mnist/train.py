"""MNIST from the command line, with the groups in configs/.

python examples/mnist/train.py 'method=glob(*)' 'seed=range(5)'
python examples/mnist/train.py model=small,wide method.learning_rate=1e-3,1e-2
python examples/mnist/train.py data=fashion hydra/launcher=slurm 'seed=range(5)'
"""

import jax
from flax import nnx
from mlp import train

import mushin


@mushin.sweep(config_path="../../configs", config_name="mnist", jit=["seed"])
def experiment(model, method, data, seed: int, steps: int, batch_size: int):
    """Train an MLP, and return its curves."""
    init_key, batch_key = jax.random.split(jax.random.key(seed))
    network = model(rngs=nnx.Rngs(init_key))
    every = min(50, steps)
    return train(network, method, data, batch_key, steps=steps, every=every, batch_size=batch_size)


if __name__ == "__main__":
    experiment.main()
