"""Which optimizer trains the best MNIST classifier? Usage: demo.py [FOLDER_OF_IDX_FILES]."""

import sys

import jax
import optax
from digits import load_digits
from flax import nnx
from mlp import MLP, train

import mushin
from mushin import multirun


@mushin.sweep(jit=["lr", "seed"])  # One compilation for each optimizer.
def experiment(method, lr, seed, data=None):
    init_key, batch_key = jax.random.split(jax.random.key(seed))
    model = MLP(rngs=nnx.Rngs(init_key))
    return train(model, method(lr), load_digits(data), batch_key)


if __name__ == "__main__":
    ds = experiment.run(
        method=multirun({"sgd": optax.sgd, "adam": optax.adam, "adagrad": optax.adagrad}),
        lr=multirun([0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0]),
        seed=multirun(range(5)),
        data=sys.argv[1] if len(sys.argv) > 1 else None,
    )
    best = mushin.select_best(ds, over="lr", on="val_accuracy")
    result = mushin.compare(best, metrics=["test_accuracy", "test_loss"])
    print(best, result, sep="\n\n")

    folder = experiment.workflow.working_dir
    mushin.save(ds, folder / "results.nc")
    (folder / "table.tex").write_text(result.to_latex(), encoding="utf-8")
    best.mushin.plot("test_accuracy").figure.savefig(folder / "curves.png", dpi=150)
    print(f"\nresults.nc, table.tex and curves.png are in {folder}")
