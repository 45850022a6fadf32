"""Sweep an experiment, get a labelled Dataset, a paper's table and a regression gate.

Example:
    >>> @mushin.sweep
    ... def experiment(method, seed):
    ...     return {"accuracy": train(method, seed)}
    >>> ds = experiment.run(method=multirun(["adam", "sgd"]), seed=multirun(range(5)))
    >>> mushin.compare(ds).summary()
"""

import importlib

TYPE_CHECKING = False  # Importing `typing` would cost more than the rest of `import mushin`.

if TYPE_CHECKING:
    from mushin.core.errors import CodeChangedError as CodeChangedError
    from mushin.core.errors import IncompleteSweepError as IncompleteSweepError

__version__ = "0.1.0"

# Each name is imported on first use, so nobody waits for a library that they do not use.
_MODULE_OF = {
    "CodeChangedError": "core.errors",
    "IncompleteSweepError": "core.errors",
}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> object:
    if name in ("benchmark", "gate", "llm", "suite", "workflows"):
        return importlib.import_module(f"mushin.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'mushin' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"mushin.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
