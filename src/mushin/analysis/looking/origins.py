"""What made a sweep, and how that differs from what made another: config, code and packages."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import xarray as xr

from mushin.analysis.labels import labels_of
from mushin.analysis.looking.opening import axes_of, fixed_of
from mushin.analysis.looking.plain_values import plain
from mushin.core.code import UNFILLED, Code, changed_names
from mushin.core.names import CODE, PROVENANCE, WORKING_DIR
from mushin.core.wording import some_of
from mushin.store.folder import Run, read_runs

Changes = dict[str, tuple[Any, Any]]
"""By name, the value in A and in B. A side that lacks the name has `...`."""

_DIGEST = 8
_MACHINE = ("platform", "accelerator", "threads")


@dataclass(frozen=True)
class Origin:
    """What is known of the runs behind a Dataset.

    Attributes:
        config: A fixed parameter's value, or a swept one's labels.
        provenance: That of each run, oldest first.
        runs: Their plans, if the sweep folder is still there.
        mixed_code: Whether the cells come from several versions of the code.
    """

    config: dict[str, Any]
    provenance: list[dict[str, Any]]
    runs: list[Run]
    mixed_code: bool

    @classmethod
    def of(cls, data: xr.Dataset) -> Self:
        """The origin of `data`."""
        provenance = json.loads(data.attrs.get(PROVENANCE, "{}")).get("runs", [])
        names = {each["run"] for each in provenance}
        planned = read_runs(Path(data.attrs[WORKING_DIR])) if WORKING_DIR in data.attrs else []
        config = {dim: labels_of(data, dim) for dim in axes_of(data)} | fixed_of(data)
        mixed = CODE in data.coords and len(set(data[CODE].values.flat) - {""}) > 1
        return cls(config, provenance, [run for run in planned if run.name in names], mixed)

    def facts(self, *path: str) -> Any:
        """What the runs and their machines recorded there: a list if they disagree."""
        found: list[Any] = [
            each for run in self.provenance for each in (run.get("machines") or [run])
        ]
        found = found if path[0] in _MACHINE else [*self.provenance, *found]
        for key in path:
            found = [each[key] for each in found if each and each.get(key) is not None]
        distinct = list({repr(each): each for each in found}.values())
        return (distinct[0] if len(distinct) == 1 else distinct) if distinct else ...

    def versions(self) -> dict[str, Any]:
        """By package, its version."""
        found: dict[str, Any] = {}
        for part in ("environment", "packages"):
            holders = [m for run in self.provenance for m in (run, *run.get("machines", ()))]
            names = dict.fromkeys(name for each in holders for name in each.get(part, ()))
            found |= {name: self.facts(part, name) for name in names}
        return {"python": self.facts("python")} | found if self.provenance else {}

    def values(self) -> dict[tuple[str, str], tuple[str, Code]]:
        """By parameter and label, the key of the value's content and the code that it holds."""
        found = {}
        for run in self.runs:
            for each in run.grid.parameters:
                held = self.config.get(each.name)
                wanted = set(map(repr, held if isinstance(held, list) else [held]))
                for label, key in zip(each.labels, each.keys, strict=True):
                    if isinstance(label, str) and repr(label) in wanted:  # Else it says it all.
                        found[each.name, label] = (key, each.code.get(key, {}))
        return found


def config_changes(a: Origin, b: Origin) -> Changes:
    """The parameters that differ, also where one label stands for different values."""
    changes = _changes(a.config, b.config)
    ours, theirs = a.values(), b.values()
    for (name, label), (key, _) in ours.items():
        other, _ = theirs.get((name, label), (key, {}))
        if key != other:
            changes[f"{name}={label} (its content)"] = (_digest(key), _digest(other))
    if a.provenance and b.provenance:
        changes |= _changes(*(_options(each.provenance[-1]) for each in (a, b)))
    return changes


def _options(provenance: Mapping[str, Any]) -> dict[str, Any]:
    return {f"({name})": provenance.get(name) or ... for name in ("overrides", "jit")}


def code_changes(a: Origin, b: Origin) -> Changes:
    """The task's name, the commit, and the functions, classes and constants that differ."""
    changes = _known_changes(
        *({"(task)": each.facts("task"), "(git commit)": _commit(each)} for each in (a, b))
    )
    if not (a.runs and b.runs):
        return changes
    changes |= _edits(*([_local(run.code, run) for run in each.runs] for each in (a, b)))
    theirs = b.values()
    for place, (_, code) in a.values().items():
        if code and place in theirs:
            changes |= _edits([_local(code, a.runs[-1])], [_local(theirs[place][1], b.runs[-1])])
    return changes


def _local(code: Code, run: Run) -> Code:
    """`code` without the name of the task's own module, so that a script matches its copy."""
    prefix = f"{_module(run)}."
    return {name.removeprefix(prefix): digest for name, digest in code.items()}


def _module(run: Run) -> str:
    task = min((name for name in run.code if name.endswith(f".{run.task}")), key=len, default="")
    return task.removesuffix(f".{run.task}")


def _commit(origin: Origin) -> Any:
    states = [run["git"] for run in origin.provenance if run.get("git", {}).get("sha")]
    texts = [state["sha"][:10] + " (dirty)" * bool(state["dirty"]) for state in states]
    return ", ".join(dict.fromkeys(texts)) or ...


def _edits(ours: Sequence[Code], theirs: Sequence[Code]) -> Changes:
    names: dict[str, None] = {}
    for before in ours:
        for after in theirs:
            edited = changed_names(before, after)
            # A resume needs only the first cause. Here, what came and went matters beside it.
            names |= dict.fromkeys([*edited, *sorted(before.keys() ^ after.keys())] * bool(edited))
    return _changes(*({name: _digests(codes, name) for name in names} for codes in (ours, theirs)))


def _digests(codes: Sequence[Code], name: str) -> Any:
    known = (_digest(code[name]) for code in codes if code.get(name, UNFILLED) != UNFILLED)
    return ", ".join(dict.fromkeys(known)) or ...


def _digest(key: str) -> str:
    return f"#{key[-_DIGEST:]}"


def package_changes(a: Origin, b: Origin) -> Changes:
    """The versions that differ. Only a full list of packages shows that one is absent."""
    compare = _changes if _has_every_package(a) and _has_every_package(b) else _known_changes
    return compare(a.versions(), b.versions())


def _has_every_package(origin: Origin) -> bool:
    return any("environment" in run for run in origin.provenance)


def machine_changes(a: Origin, b: Origin) -> Changes:
    """What differs in the machines. Hosts come and go, and do not count."""
    return _known_changes(*({name: each.facts(name) for name in _MACHINE} for each in (a, b)))


def not_compared(a: Origin, b: Origin) -> tuple[str, ...]:
    """The parts of which too little is known."""
    if not (a.provenance and b.provenance):
        return ("code", "packages", "machine")
    return () if a.runs and b.runs else ("code",)


def unknowns(a: Origin, b: Origin) -> Iterator[str]:
    """Sentences on what could not be compared."""
    modules = [_module(each.runs[-1]) for each in (a, b) if each.runs]
    if len(set(modules)) > 1 and all(modules):
        yield (
            f"The tasks lie in different modules ({some_of(modules)}), so a function that they "
            "call there is listed even if only its module's name differs."
        )
    for side, own, other in (("A", a, b), ("B", b, a)):
        if not own.provenance:
            yield f"{side} has no provenance, so code, packages and machine were not compared."
        elif not own.runs:
            yield f"{side}'s sweep folder is gone, so of the code only the commit was compared."
        if own.mixed_code:
            yield f"{side}'s cells come from several versions of the code."
        if other.provenance and not (_has_every_package(a) and _has_every_package(b)):
            alone = sorted(own.versions().keys() - other.versions().keys())
            if alone:
                yield f"Only {side} recorded the version of: {some_of(alone)}."


def _changes(a: Mapping[str, Any], b: Mapping[str, Any]) -> Changes:
    pairs = {name: (a.get(name, ...), b.get(name, ...)) for name in {**a, **b}}
    return {name: pair for name, pair in pairs.items() if _content(pair[0]) != _content(pair[1])}


def _known_changes(a: Mapping[str, Any], b: Mapping[str, Any]) -> Changes:
    changes = _changes(a, b).items()
    return {name: pair for name, pair in changes if all(each is not ... for each in pair)}


def _content(value: Any) -> object:
    """Equal for the same labels in another order; unequal for 1, 1.0, True and '1'."""
    return sorted(map(repr, value)) if isinstance(value, list) else repr(plain(value))
