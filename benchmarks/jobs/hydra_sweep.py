"""A sweep over two groups and two values: hydra_sweep.py WAY MODELS METHODS RATES SEEDS."""

import json
import subprocess
import sys
import time

import hydra_task

way, *shape = sys.argv[1], *map(int, sys.argv[2:])
folder = hydra_task.write_configs(*shape[:2])
overrides = hydra_task.overrides(*shape)

if way == "zen":
    from hydra_zen import launch, make_config, zen

    config = make_config(hydra_defaults=["main", "_self_"])
    overrides.append(f"hydra.searchpath=[file://{folder}]")
    started = time.perf_counter()
    [jobs] = launch(config, zen(hydra_task.task), overrides, multirun=True, version_base="1.3")
    seconds, total = time.perf_counter() - started, sum(j.return_value["score"] for j in jobs)
elif way == "python":
    import xarray  # noqa: F401  (imports are timed from the shell)

    from mushin import sweep

    started = time.perf_counter()
    ds = sweep(hydra_task.task, config_path=folder, config_name="main").run(overrides=overrides)
    seconds, total = time.perf_counter() - started, float(ds.score.sum())
else:
    import mushin

    command = [sys.executable, "-m", "mushin", "run", f"{hydra_task.__file__}:task", *overrides]
    flags = ["--config-path", folder, "--config-name", "main", "--working-dir", "sweep"]
    started = time.perf_counter()
    subprocess.run([*command, *flags], check=True)
    seconds, total = time.perf_counter() - started, float(mushin.load("sweep").score.sum())

assert total == hydra_task.expected_sum(*shape)
print(json.dumps({"seconds": seconds}))
