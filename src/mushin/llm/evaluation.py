"""The sweep behind `compare_llms`: a cell scores one system's outputs for one seed."""

import contextlib
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from mushin.core.errors import UsageError
from mushin.engine.bars import new_bar, someone_is_watching
from mushin.engine.config.markers import multirun
from mushin.engine.fingerprint.content import hash_parts
from mushin.llm.asking import Asker, Judging
from mushin.llm.cache import Shelf, keys_of
from mushin.llm.calls import Caller, CallOptions
from mushin.llm.gaps import ADVICE
from mushin.llm.identity import Watched
from mushin.llm.items import Items
from mushin.llm.judge import Judge
from mushin.llm.scoring import Scorer, flattened
from mushin.metrics.text import Scored
from mushin.workflows.decorator import sweep


class Evaluation:
    """Runs the systems one after another, so that only one config's model is in memory.

    After each cell, the scores must be `finite` if that is set, and pass `check_names`.

    Attributes:
        scored: For each metric, what each cell got, system by system and seed by seed.
        outputs: Each cell's outputs, in the same order.
    """

    __name__ = "compare_llms"  # The task's name in the sweep folder.

    def __init__(
        self,
        systems: Mapping[str, Any],
        items: Items,
        scorers: Mapping[str, Scorer | Judge],
        seeds: Sequence[int],
        finite: bool,
        check_names: Callable[[Iterable[str]], None],
    ) -> None:
        self.scored: dict[str, list[Scored]] = {}
        self.outputs: list[list[Any]] = []
        self._systems, self._items, self._given, self._seeds = systems, items, scorers, seeds
        self._finite, self._check_names = finite, check_names
        self._scorers: dict[str, Scorer] = {}
        self._arriving: dict[str, Iterator[list[Any]]] = {}
        self._failure: BaseException | None = None
        self._bar: Any = None

    def __reduce__(self) -> str:
        """Keeps the engine from hashing the systems and the data: the cache knows those."""
        return self.__name__

    def run(
        self,
        options: CallOptions,
        cache: Path | None,
        working_dir: str | os.PathLike[str] | None,
        progress: bool | None,
    ) -> xr.Dataset:
        """Run the sweep, and return its scores."""
        self._shows_bar = someone_is_watching() if progress is None else progress
        experiment = sweep(self, working_dir=working_dir, progress=False)
        with contextlib.ExitStack() as cleanup:
            caller = Caller(options)
            self._connect(caller, cache, cleanup)
            cleanup.enter_context(caller)  # Left first: the calls in flight still get stored.
            with contextlib.suppress(_StoppedError):
                return experiment.run(
                    method=multirun(list(self._systems)),
                    seed=multirun(self._seeds),
                    evaluation=uuid.uuid4().hex[:8],  # Two in one folder are never merged.
                )
        assert self._failure is not None
        self._failure.add_note(
            f"The outputs so far are in {cache}, and the next run goes on from them."
            if cache
            else "With cache=DIR, outputs are kept, and the next run goes on from them."
        )
        raise self._failure

    def _connect(self, caller: Caller, cache: Path | None, cleanup: contextlib.ExitStack) -> None:
        """Know all systems and judges before any is called, as they may share a client."""
        arrays: dict[int, Any] = {}
        watched: list[Watched] = []
        users: list[Asker | Judging] = []

        def shelf_of(name: str, system: Any) -> Shelf | None:
            if cache is None:
                return None
            watched.append(Watched(system, arrays))
            shelf = Shelf(cache, name, watched[-1].identity)
            cleanup.callback(shelf.close)
            return shelf

        @cleanup.callback
        def finish() -> None:
            self._arriving.clear()
            if self._bar is not None:
                self._bar.close()
            for each in watched if any(user.called for user in users) else ():
                each.forgive_updates()

        inputs = self._items.inputs
        keys = keys_of(inputs) if cache else range(len(inputs))
        for name, system in self._systems.items():
            asker = Asker(name, system, shelf_of(name, system), caller, self._report)
            self._arriving[name] = asker.outputs(inputs, keys, self._seeds)
            users.append(asker)
        for name, scorer in self._given.items():
            if isinstance(scorer, Judge):
                shelf = shelf_of(_name_of_judge(name, self._given), scorer.judge)
                scorer = Judging(scorer, self._items, shelf, caller, self._report)
                users.append(scorer)
            self._scorers[name] = scorer

    def _report(self, done: int, more: int) -> None:
        if self._bar is None and self._shows_bar and more:
            self._bar = new_bar(self.__name__, unit="answer", total=more)
            self._bar.total = 0
        if self._bar is not None:
            self._bar.total += more
            self._bar.update(done)

    def __call__(self, method: str, seed: int, evaluation: str) -> dict[str, Any]:
        """One cell."""
        try:
            return self._cell(method, seed)
        except SystemExit as error:  # It must not end the program as if all had gone well.
            self._failure = RuntimeError(f"A system or metric called sys.exit({error.code!r}).")
            self._failure.__cause__ = error
        except Exception as error:
            self._failure = error
        # The sweep folder gets no word of the error, as a client's may quote its API key.
        raise _StoppedError(type(self._failure).__name__)

    def _cell(self, method: str, seed: int) -> dict[str, Any]:
        outputs = next(self._arriving[method])
        if seed == self._seeds[-1]:
            del self._arriving[method]
        found: dict[str, Scored] = {}
        for name, scorer in self._scorers.items():
            try:
                scored = scorer(outputs, self._items.references)
                found |= flattened(name, scored, alone=len(self._scorers) == 1)
            except Exception as error:
                error.add_note(f"While scoring {method!r}, with seed {seed}, by {name!r}.")
                raise
        self._check_names(found)
        if self.scored and found.keys() != self.scored.keys():
            raise UsageError(f"The metrics gave {list(self.scored)}, and then {list(found)}.")
        for name, each in found.items():
            self._check(name, each, method, seed, outputs)
            self.scored.setdefault(name, []).append(each)
        self.outputs.append(outputs)
        return {
            name: xr.DataArray(each.values, dims="item") if each.finish is None else each.overall
            for name, each in found.items()
        }

    def _check(self, name: str, scored: Scored, method: str, seed: int, outputs: list[Any]) -> None:
        if self._finite and not np.isfinite(scored.values).all():
            item = np.argwhere(~np.isfinite(scored.values))[0, 0]
            raise UsageError(
                f"{name!r} is not a finite number for method={method!r}, seed={seed}, item={item}, "
                f"whose output is {outputs[item]!r:.200}. {ADVICE}"
            )


def _name_of_judge(metric: str, scorers: Mapping[str, Scorer | Judge]) -> str:
    """Its rubric, so that renaming the metric costs nothing, unless another judge has it too."""
    rubrics = {name: each.rubric for name, each in scorers.items() if isinstance(each, Judge)}
    is_shared = list(rubrics.values()).count(rubrics[metric]) > 1
    return f"judge {hash_parts(rubrics[metric])[:6]}" + f" of {metric}" * is_shared


class _StoppedError(Exception):
    """Stands in for a cell's error on its way through the engine."""
