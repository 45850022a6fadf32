"""Getting a system's outputs and a judge's scores: from the cache, or else by calling."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from mushin.llm.cache import Shelf, key_of
from mushin.llm.calls import Caller
from mushin.llm.items import Items
from mushin.llm.judge import Judge
from mushin.llm.systems import built, outputs_of
from mushin.metrics.text import Scored

Report = Callable[[int, int], None]
"""Told how many more answers have come, and how many more are to come."""


class Asker:
    """Gets one system's outputs for all seeds.

    Attributes:
        called: Whether the system had to be called.
    """

    def __init__(
        self, name: str, system: Any, shelf: Shelf | None, caller: Caller, report: Report
    ) -> None:
        self.called = False
        self._name, self._system, self._shelf = name, system, shelf
        self._caller, self._report = caller, report

    def outputs(
        self, inputs: list[Any], keys: Sequence[Any], seeds: Sequence[int]
    ) -> Iterator[list[Any]]:
        """Each seed's outputs, in order. Calls for later seeds fill the places that come free."""
        known = self._shelf.read(seeds) if self._shelf else {seed: {} for seed in seeds}
        missing = {
            seed: [at for at, key in enumerate(keys) if key not in known[seed]] for seed in seeds
        }
        left = {seed: len(places) for seed, places in missing.items()}
        self._report(0, sum(left.values()))
        arriving = self._caller.each(self._jobs(inputs, keys, missing))
        for seed in seeds:
            while left[seed]:
                its_seed, its_keys, outputs = next(arriving)
                known[its_seed].update(zip(its_keys, outputs, strict=True))
                left[its_seed] -= len(outputs)
                self._report(len(outputs), 0)
            yield list(map(known.pop(seed).__getitem__, keys))

    def _jobs(
        self, inputs: list[Any], keys: Sequence[Any], missing: dict[int, list[int]]
    ) -> Iterator[Callable[[], tuple[int, list[Any], list[Any]]]]:
        options = self._caller.options
        size = options.batch_size or (1 if options.concurrency > 1 else len(inputs))
        if self._shelf:
            self._shelf.expect_calls()
        self.called = True
        function = built(self._system, self._name)
        # A system may well append to a list of messages, which the next one must not see.
        fresh = list if {str}.issuperset(map(type, inputs)) else copy.deepcopy

        def job(seed: int, places: list[int]) -> tuple[int, list[Any], list[Any]]:
            batch, own_keys = [inputs[at] for at in places], [keys[at] for at in places]
            try:
                returned = self._caller.call(function, lambda: (fresh(batch), seed))
                outputs = outputs_of(returned, len(batch))
                if self._shelf:
                    self._shelf.add(seed, own_keys, outputs)
            except Exception as error:
                span = f"{places[0]}" if len(places) == 1 else f"{places[0]} to {places[-1]}"
                error.add_note(f"In the system {self._name!r}, with seed {seed}, at item {span}.")
                raise
            return seed, own_keys, outputs

        for seed, places in missing.items():
            for start in range(0, len(places), size):
                yield partial(job, seed, places[start : start + size])


class Judging:
    """Scores outputs with a judge, which is asked once for each distinct prompt.

    Attributes:
        called: Whether the judge had to be called.
    """

    def __init__(
        self, judge: Judge, items: Items, shelf: Shelf | None, caller: Caller, report: Report
    ) -> None:
        self.called = False
        self._judge, self._items, self._shelf = judge, items, shelf
        self._caller, self._report = caller, report
        self._function: Callable[..., Any] | None = None
        self._stored = shelf.read([judge.seed])[judge.seed] if shelf else {}
        self._scores: dict[str, float] = {}

    def __call__(self, outputs: Sequence[Any], references: Sequence[Any]) -> Scored:
        """Each output's score."""
        prompts = list(map(self._judge.prompt, self._items.inputs, outputs, references))
        keys = list(map(key_of, prompts))
        jobs = {}
        for position, (key, prompt) in enumerate(zip(keys, prompts, strict=True)):
            if key in self._scores or key in jobs:
                continue
            # An unreadable reply is kept for a better `parse`, but must not block every rerun.
            if key in self._stored and self._judge.can_read(self._stored[key]):
                self._scores[key] = self._judge.score(self._stored[key])
            else:
                jobs[key] = partial(self._ask, position, key, prompt)
        if jobs and not self.called:
            if self._shelf:
                self._shelf.expect_calls()
            self.called, self._function = True, built(self._judge.judge, "judge")
        self._report(0, len(jobs))
        for key, score in self._caller.each(jobs.values()):
            self._scores[key] = score
            self._report(1, 0)
        return Scored(np.array([self._scores[key] for key in keys]))

    def _ask(self, position: int, key: str, prompt: str) -> tuple[str, float]:
        assert self._function is not None
        try:
            reply = self._caller.call(self._function, lambda: (prompt, self._judge.seed))
            if self._shelf:
                self._shelf.add(self._judge.seed, [key], [reply])
            return key, self._judge.score(reply)
        except Exception as error:
            error.add_note(f"In the judge, at item {position}.")
            raise
