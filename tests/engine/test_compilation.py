import os
from pathlib import Path

import pytest

from mushin.engine import compilation

SCRIPT = """
    import os, sys, mushin
    {before}
    @mushin.sweep
    def task(seed):
        import jax
        from jax._src import compiler
        if not hasattr(compiler, "compiled"):
            real, compiler.compiled = compiler.backend_compile_and_load, []
            def counting(*args, **kwargs):
                compiler.compiled.append(1)
                return real(*args, **kwargs)
            compiler.backend_compile_and_load = counting
        before = len(compiler.compiled)
        value = jax.jit(lambda x: x * 2.0 + 1.0)(float(seed))
        return {{"value": value, "compiled": len(compiler.compiled) - before}}
    ds = task.run(seed=mushin.multirun(range(3)))
    import jax
    print(ds.value.values.tolist(), ds.compiled.values.tolist())
    config = jax.config
    print(config.jax_compilation_cache_dir, config.jax_persistent_cache_min_compile_time_secs)
    print([name for name in os.environ if name.startswith("JAX_")])
"""


@pytest.fixture
def environment(tmp_path):
    kept = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    return kept | {"XDG_CACHE_HOME": str(tmp_path / "cache")}


@pytest.mark.parametrize("before", ["", "import jax; jax.numpy.ones(3).sum()"])
def test_a_program_that_each_cell_defines_is_compiled_once(project, environment, before):
    project.write("train.py", SCRIPT.format(before=before))
    output = project.run("train.py", env=environment).stdout
    assert output == "[1.0, 3.0, 5.0] [1, 0, 0]\nNone 1.0\n[]\n"
    [cache] = Path("cache/mushin").iterdir()
    assert cache.stat().st_mode & 0o777 == 0o700
    assert "[0, 0, 0]" in project.run("train.py", env=environment).stdout


def test_the_users_own_cache_settings_win(project, environment):
    project.write("train.py", SCRIPT.format(before=""))
    own = {"JAX_COMPILATION_CACHE_DIR": "mine", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    assert "mine 0.0" in project.run("train.py", env=environment | own).stdout
    assert list(Path("mine").iterdir())
    assert not Path("cache").exists()
    off = {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    assert "[1, 1, 1]" in project.run("train.py", env=environment | off).stdout


def test_the_cache_is_trimmed_before_the_sweep_ends(project, monkeypatch, tmp_path):
    monkeypatch.setattr(compilation, "_MOST_BYTES", 100)
    monkeypatch.setattr(compilation, "_SECONDS_BETWEEN_TRIMS", 0.01)
    old, new = tmp_path / "old", tmp_path / "new"
    old.write_bytes(bytes(60))
    os.utime(old, (0, 0))
    with compilation._trimming(tmp_path):
        new.write_bytes(bytes(60))
        # The folder's clock may be too coarse to show the write.
        project.wait_until(lambda: tmp_path.touch() or not old.exists())
    assert new.exists()
