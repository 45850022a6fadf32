"""The tools. Their docstrings and annotations are what a client's model reads."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from mushin.analysis.comparing import comparison
from mushin.analysis.labels import labels_of, typed_label
from mushin.analysis.looking.means import means_of
from mushin.analysis.looking.opening import Opened, open_sweep
from mushin.analysis.looking.raw_values import raw_values
from mushin.analysis.looking.report import unfinished_curves
from mushin.analysis.looking.row_formats import row_records
from mushin.core.direction import direction_of
from mushin.core.names import FAILED
from mushin.mcp.replies import MOST_ITEMS, Page, Reply
from mushin.mcp.root import Root
from mushin.store.listing import list_sweeps

_MOST_MEANS = 50

Label = str | bool | int | float | None
SweepPath = Annotated[
    str, Field(description="A sweep folder or a netCDF file, relative to the root.")
]
Run = Annotated[
    int | str | None,
    Field(description="Where a folder holds several sweeps: a run's number or name, or 'latest'."),
]
Where = Annotated[
    dict[str, Label | list[Label]] | None,
    Field(
        description="Keep these labels of a dimension, or choose the sweep with this fixed value: "
        '{"method": "adam", "seed": [0, 1]}.'
    ),
]
Metrics = Annotated[list[str] | None, Field(description="By default, all.")]
At = Annotated[
    Literal["final", "auc"] | float,
    Field(description="Where curves are read: each run's last step, its mean height, or a step."),
]
Offset = Annotated[int, Field(ge=0, description="The next_offset of the reply before.")]
Limit = Annotated[int, Field(ge=1, description=f"The most items to give, up to {MOST_ITEMS}.")]


@dataclass(frozen=True)
class Tools:
    """Each public method is a tool, and only reads."""

    root: Root

    def list_experiments(
        self, path: str = ".", tags: list[str] | None = None, offset: Offset = 0, limit: Limit = 50
    ) -> Reply:
        """List the sweeps below `path` that have all of `tags`, the newest first. Start here.

        Other tools take an entry's `path`, and also its `run` where `shares_folder` is true. The
        counts are those of the latest run, and lag behind while it runs.
        """
        root = self.root
        found = list_sweeps(root.resolve(path), tags=tuple(tags or ()), may_read=root.may_list)

        def entries(part: slice) -> list[Any]:
            return [vars(each) | {"path": root.name_of(each.path)} for each in found[part]]

        return {}, Page("experiments", len(found), entries, offset, limit)

    def describe_experiment(self, path: SweepPath, run: Run = None, where: Where = None) -> Reply:
        """Give a sweep's axes, fixed parameters, results' names and shapes, and how far it is."""
        sweep = self._open(path, run, where)
        data, latest = sweep.data, sweep.latest_run()
        shown = ("task", "run", "state", "started", "finished", "tags", "notes")
        variables = {
            name: {"dims": each.dims, "dtype": str(each.dtype)}
            | ({"better": direction_of(str(name))} if each.dtype.kind in "biuf" else {})
            for name, each in data.data_vars.items()
        }
        unfinished, with_curves = unfinished_curves(sweep)
        return {
            **{name: latest.get(name) for name in shown},
            "cells": sweep.counts(),
            "axes": {dim: labels_of(data, dim) for dim in sweep.axes},
            "fixed": sweep.fixed,
            "sizes": dict(data.sizes),
            "variables": variables,
            "unfinished_cells_with_curves": {"count": with_curves, "first": unfinished},
        }, None

    def get_metrics(
        self,
        path: SweepPath,
        run: Run = None,
        where: Where = None,
        metrics: Metrics = None,
        over: Annotated[str | None, Field(description="What to average; null: nothing.")] = "seed",
        at: At = "final",
        sort: Annotated[str | None, Field(description="A metric (best first) or an axis.")] = None,
        reverse: bool = False,
        offset: Offset = 0,
        limit: Limit = 50,
    ) -> Reply:
        """Give each setting's mean, standard deviation and n over seeds.

        Failed and missing cells are counted in their row. A mean is null where a run is not
        finite. To say that one method is better than another, use `compare`.
        """
        sweep = self._open(path, run, where)
        means = means_of(sweep.data, over=over, metrics=metrics, at=at)
        rows = means.order(sort, reverse=reverse)
        fields = {"over": means.over, "cells": sweep.counts(), "notes": means.notes(means.names)}
        return fields, Page("rows", len(rows), lambda p: row_records(means, rows[p]), offset, limit)

    def get_config(self, path: SweepPath, run: Run = None, where: Where = None) -> Reply:
        """Give the fixed parameters, each axis's labels, and the overrides and command typed.

        With one label of each axis in `where`, `fixed` is that cell's whole configuration.
        """
        sweep = self._open(path, run, where)
        chosen, latest = Opened(sweep.selected(), None, {}), sweep.latest_run()
        return {
            "fixed": chosen.fixed,
            "axes": {dim: labels_of(chosen.data, dim) for dim in chosen.axes},
            **{name: latest.get(name) for name in ("task", "overrides", "jit", "command")},
        }, None

    def get_failures(
        self,
        path: SweepPath,
        run: Run = None,
        where: Where = None,
        offset: Offset = 0,
        limit: Limit = 10,
    ) -> Reply:
        """Give the failed cells, grouped by where they failed, the most frequent first.

        A group has a traceback, its `count`, and up to 20 cells as `examples`.
        """
        sweep = self._open(path, run, where)
        groups = [vars(each) for each in sweep.failures(20)]
        fields = {
            "failed_cells": sweep.counts().get(FAILED, 0),
            "with_traceback": sum(each["count"] for each in groups),
        }
        return fields, Page("failures", len(groups), groups.__getitem__, offset, limit)

    def get_provenance(
        self,
        path: SweepPath,
        run: Run = None,
        where: Where = None,
        offset: Offset = 0,
        limit: Limit = 5,
    ) -> Reply:
        """Give the commit, versions, machine, command and times of each run behind the results.

        The newest run comes first. get_config has the parameters.
        """
        runs = self._open(path, run, where).data.mushin.provenance.get("runs", [])
        runs = [{key: each[key] for key in each if key != "config"} for each in reversed(runs)]
        return {}, Page("runs", len(runs), runs.__getitem__, offset, limit)

    def read_dataset(
        self,
        path: SweepPath,
        run: Run = None,
        where: Where = None,
        variables: Annotated[
            list[str] | None, Field(description="By default, those shaped like the first.")
        ] = None,
        offset: Offset = 0,
        limit: Limit = 200,
    ) -> Reply:
        """Give the values as they were returned: a row for each cell and step, nothing averaged.

        null means that nothing was returned there, and "nan" or "inf" that this was. `where` may
        also name steps.
        """
        table = raw_values(self._open(path, run, where).data, variables)
        fields = {"columns": table.columns, "other_variables": table.others}
        return fields, Page("rows", table.size, table.rows, offset, limit)

    def compare(
        self,
        path: SweepPath,
        run: Run = None,
        where: Where = None,
        by: Annotated[str, Field(description="The dimension of the methods.")] = "method",
        over: Annotated[str, Field(description="The dimension of the repetitions.")] = "seed",
        metrics: Metrics = None,
        at: At = "final",
        reference: Annotated[
            str | bool | int | float | None, Field(description="Test only the pairs with this.")
        ] = None,
        test: Annotated[
            str, Field(description="auto, welch, paired, wilcoxon, mannwhitney or permutation.")
        ] = "auto",
        correction: Literal["holm", "bonferroni", "fdr_bh", "none"] = "holm",
        alpha: float = 0.05,
        nan_policy: Literal["raise", "omit", "worst"] = "raise",
        allow_incomplete: bool = False,
        offset: Offset = 0,
        limit: Limit = 50,
    ) -> Reply:
        """Test the differences between methods over seeds, corrected for multiple comparisons.

        `mean_diff` is a − b, and `better` names the winner where it is significant. Each setting
        of the other axes is compared on its own. Report the `notes` with the result.
        """
        data = self._open(path, run, where).data
        result = comparison.compare(
            data,
            by=by,
            over=over,
            at=at,
            metrics=metrics,
            reference=None if reference is None else typed_label(str(reference), data, by),
            test=test,
            correction=correction,
            alpha=alpha,
            nan_policy=nan_policy,
            allow_incomplete=allow_incomplete,
        )
        summary, pairs = result.summary(), result.comparisons
        fields = {
            "notes": result.notes,
            "significant": int(pairs["significant"].sum()),
            "summary": _records(summary[:_MOST_MEANS]),
        }
        if len(summary) > _MOST_MEANS:
            fields["cut"] = f"summary: the first {_MOST_MEANS} of {len(summary):,}; use `where`"
        return fields, Page("comparisons", len(pairs), lambda p: _records(pairs[p]), offset, limit)

    def _open(self, path: str, run: int | str | None, where: Mapping[str, Any] | None) -> Opened:
        wanted = {
            name: [repr(label) for label in (labels if isinstance(labels, list) else [labels])]
            for name, labels in (where or {}).items()
        }
        return open_sweep(self.root.sweep(path), run, wanted)


def _records(frame: Any) -> list[dict[str, Any]]:
    return [
        {name: None if value != value else value for name, value in row.items()}
        for row in frame.to_dict("records")
    ]
