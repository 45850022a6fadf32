"""From per-item scores to a verdict, over items or over seeds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from mushin.analysis.comparing.findings import Design, Finding, measure
from mushin.analysis.comparing.result import BenchmarkResult, conclude
from mushin.analysis.comparing.scores import NAN_POLICIES
from mushin.analysis.labels import check_directions, metric_named, position_of, require_choice
from mushin.core.direction import Direction, bare_name, direction_of, stated_direction
from mushin.core.errors import UsageError
from mushin.core.names import PADDING
from mushin.core.wording import counted
from mushin.llm.gaps import without_gaps
from mushin.stats import items as item_stats
from mushin.stats.differences import Difference
from mushin.stats.estimates import Floats
from mushin.stats.items import Clusters

RESAMPLES = 2_000


@dataclass(frozen=True)
class Corpus:
    """A corpus-level metric: method × seed × item × count, and what turns sums into scores."""

    counts: Floats
    finish: Callable[[Floats], Floats]


@dataclass(frozen=True)
class Question:
    """What is asked of the scores. Making one checks it, before any score is paid for."""

    design: Design
    clusters: Clusters
    labels: Sequence[Any] | None
    directions: Mapping[str, Direction]
    nan_policy: str
    seed: int

    @classmethod
    def of(
        cls,
        methods: Sequence[Any],
        items: int,
        *,
        clusters: Sequence[Any] | None,
        over: str,
        reference: Any,
        directions: Mapping[str, Direction] | None,
        nan_policy: str,
        rng: int | np.random.Generator,
        **testing: Any,
    ) -> Self:
        """From the arguments of `compare_llms`; `testing` goes to the `Design`."""
        require_choice("over", over, ("item", "seed"))
        require_choice("nan_policy", nan_policy, NAN_POLICIES)
        check_directions(directions or {})
        position = None if reference is None else position_of(reference, methods, "system")
        design = Design(tuple(methods), over=over, reference=position, **testing)
        seed = int(np.random.default_rng(rng).integers(1 << 62))
        return cls(design, _clusters(clusters, items), clusters, directions or {}, nan_policy, seed)

    def answer(
        self,
        data: xr.Dataset,
        corpora: Mapping[str, Corpus],
        natural: Mapping[str, Direction | None],
        notes: Sequence[str] = (),
    ) -> BenchmarkResult:
        """Judge `data`: method × seed × item, or method × seed for `corpora`.

        Args:
            data: The scores.
            corpora: The counts behind the corpus-level metrics.
            natural: The directions that the metrics themselves have.
            notes: More sentences for the footnote.
        """
        names = [str(name) for name in data.data_vars]
        stated = {metric_named(name, names): way for name, way in self.directions.items()}
        findings, remarks, intervals = [], list[str](), set[str]()
        for name in names:
            way = stated.get(name) or stated_direction(name) or natural.get(name)
            direction = way or direction_of(name)
            if name in corpora and self.design.over == "item":
                finding, interval = self._of_corpus(name, direction, corpora[name]), {"bootstrap"}
            else:
                finding, interval = self._of_scores(data, name, direction, remarks)
            findings.append(finding)
            intervals |= interval
        if self.labels is not None:
            labels = pd.Series(list(self.labels)).to_numpy()
            data = data.assign_coords(cluster=("item", labels))
        notes = [self._scope(data), *self._corpus_note(corpora), *dict.fromkeys(remarks), *notes]
        return conclude(data, findings, self.design, notes=notes, interval=_named(intervals))

    def _of_scores(
        self, data: xr.Dataset, name: str, direction: Direction, remarks: list[str]
    ) -> tuple[Finding, set[str]]:
        design = self.design
        scores, notes = without_gaps(data[name], direction, self.nan_policy)
        remarks += notes
        if design.over == "seed":
            means = scores.mean("item", skipna=False) if "item" in scores.dims else scores
            return measure(means, direction, design, seed=self.seed), {"t"}
        clusters = Clusters(pd.factorize(self.clusters.codes[scores["item"].values])[0])
        values = scores.values
        means = np.nanmean(values, axis=1)
        binary = ((values == 0) | (values == 1) | np.isnan(values)).all(axis=(1, 2))
        binary &= not ((values < 0) | (values > 1)).any()
        estimates = item_stats.item_estimate(means[None], clusters, design.alpha, binary=binary)
        parts = []
        for a, b in zip(*design.pairs, strict=True):
            pair = means[None, [a]], means[None, [b]]
            found = item_stats.item_tests(
                *pair, clusters, test=design.test, alpha=design.alpha, seed=self.seed
            )
            parts.append(self._guarded(found, *pair, clusters, remarks))
            shared = values[a] - values[b]
            if item_stats.moves_with_seed(shared[~np.isnan(shared[:, 0])], clusters):
                remarks.append(_SEED_EFFECT.format(bare_name(name)))
        finding = Finding(name, direction, estimates, _joined(parts), samples=means[None])
        return finding, {"Wilson" if each else "t" for each in binary}

    def _guarded(
        self, found: Difference, a: Floats, b: Floats, clusters: Clusters, remarks: list[str]
    ) -> Difference:
        if self.design.test != "auto":
            return found
        guarded = item_stats.no_surer_than_signs(found, item_stats.differing(a, b, clusters))
        if ((found.p_value <= self.design.alpha) & (guarded.p_value > found.p_value)).any():
            remarks.append("Where few items differ, p is no smaller than a sign test allows.")
        return guarded

    def _of_corpus(self, name: str, direction: Direction, corpus: Corpus) -> Finding:
        design, clusters, rng = self.design, self.clusters, np.random.default_rng(self.seed)
        scores = item_stats.bootstrap_scores(corpus.counts, corpus.finish, clusters, RESAMPLES, rng)
        if not np.isfinite(scores[:, 0]).all():
            raise UsageError(f"{name!r} is not a finite number for some system.")
        first, second = design.pairs
        found = item_stats.bootstrap_tests(
            scores[None, first], scores[None, second], clusters, design.alpha
        )
        counts = corpus.counts
        apart = [
            (counts[a] != counts[b]).any(axis=(0, 2)) for a, b in zip(first, second, strict=True)
        ]
        differing = np.array([[len(set(clusters.codes[each])) for each in apart]], dtype=int)
        estimates = item_stats.bootstrap_estimate(scores[None], clusters, design.alpha)
        return Finding(name, direction, estimates, item_stats.no_surer_than_signs(found, differing))

    def _scope(self, data: xr.Dataset) -> str:
        items = len(self.clusters.codes)
        if self.design.over == "seed":
            return (
                f"Tested over seeds: the verdict holds for these {counted(items, 'item')} only, "
                "not for others like them."
            )
        scope = "Tested over items: the verdict is about other items like these"
        if data.sizes["seed"] > 1:
            scope += f", with {'up to ' * _is_padded(data)}{data.sizes['seed']} seeds averaged"
        if self.labels is not None:
            scope += f"; errors are clustered in {counted(self.clusters.count, 'group')}"
        return f"{scope}."

    def _corpus_note(self, corpora: Mapping[str, Corpus]) -> list[str]:
        if not corpora or self.design.over == "seed":
            return []
        names = ", ".join(map(bare_name, corpora))
        return [f"Corpus-level, with a paired bootstrap of {RESAMPLES:,} resamples: {names}."]


_SEED_EFFECT = (
    "The seed shifts {} on all items together, so its verdict holds for these seeds only; "
    "check it with over='seed' too."
)


def _named(intervals: set[str]) -> str:
    if len(intervals) == 1:
        return f"{min(intervals)} interval"
    uses = {"Wilson": "Wilson for 0/1 scores", "bootstrap": "bootstrap for corpus scores"}
    named = [words for name, words in uses.items() if name in intervals]
    return f"interval ({', '.join(named + ['otherwise t'] * ('t' in intervals))})"


def _is_padded(data: xr.Dataset) -> bool:
    return any(PADDING in variable.attrs for variable in data.data_vars.values())


def _joined(parts: Sequence[Difference]) -> Difference:
    """One for each pair, side by side."""
    nothing = np.empty((1, 0))
    columns = {
        each.name: [getattr(part, each.name) for part in parts] for each in fields(Difference)
    }
    return Difference(**{name: np.hstack(each or [nothing]) for name, each in columns.items()})


def _clusters(labels: Any, items: int) -> Clusters:
    if labels is None:
        return Clusters(np.arange(items))
    if len(labels) != items:
        raise UsageError(f"clusters has {len(labels):,} labels for {counted(items, 'item')}.")
    codes, _ = pd.factorize(pd.Series(list(labels)))
    if (codes < 0).any():
        raise UsageError(f"Item {np.argmin(codes)} has no cluster. Give it one of its own.")
    if not codes.any():
        raise UsageError("All items are in one cluster, and a comparison needs two clusters.")
    return Clusters(codes.astype(np.int64))
