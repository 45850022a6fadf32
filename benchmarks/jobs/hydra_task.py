"""The task and the configs that the Hydra benchmarks sweep. It is also the script for the shell."""

from pathlib import Path


class Model:
    def __init__(self, width, rate):
        self.size = width * rate


def task(model, method, seed):
    return {"score": model.size + method["momentum"] + seed}


def write_configs(models, methods):
    files = {"main": "defaults: [{model: m0}, {method: o0}, _self_]\nlr: 0.1\nseed: 0"}
    for n in range(models):
        files[f"model/m{n}"] = f"_target_: hydra_task.Model\nwidth: {n + 1}\nrate: ${{lr}}"
    for n in range(methods):
        files[f"method/o{n}"] = f"name: o{n}\nmomentum: {n / 16}"
    for name, text in files.items():
        path = Path("conf", f"{name}.yaml")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return Path("conf").absolute()


def overrides(models, methods, rates, seeds):
    return [
        "model=" + ",".join(f"m{n}" for n in range(models)),
        "method=" + ",".join(f"o{n}" for n in range(methods)),
        "lr=" + ",".join(str((n + 1) / 8) for n in range(rates)),
        f"seed=range({seeds})",
    ]


def expected_sum(models, methods, rates, seeds):
    return sum(
        (m + 1) * (r + 1) / 8 + o / 16 + s
        for m in range(models)
        for o in range(methods)
        for r in range(rates)
        for s in range(seeds)
    )
