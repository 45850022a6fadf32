"""Finding dimensions, variables and labels by name, whatever their type."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from mushin.core.direction import bare_name
from mushin.core.errors import UsageError
from mushin.core.wording import describe_cell, did_you_mean, some_of


def labels_of(data: xr.Dataset | xr.DataArray, dim: Hashable) -> list[Any]:
    """A dimension's labels as Python values; positions if it has none."""
    values = data[dim].values
    if values.dtype.kind in "mM":
        return list(data.indexes[dim])
    if values.dtype.kind == "f" and values.dtype.itemsize < 8:
        return [float(str(value)) for value in values]  # 0.1, not 0.10000000149.
    return [value.item() if isinstance(value, np.generic) else value for value in values.tolist()]


def label_array(labels: Sequence[Any]) -> NDArray[Any]:
    """An array of labels in which 1 stays beside 'auto', and a tuple is one label."""
    kinds = {type(label) for label in labels}
    if len(kinds) == 1 and kinds <= {int, float, bool}:
        return np.array(labels)
    return np.fromiter(labels, dtype=object, count=len(labels))


def label_texts(labels: Sequence[Any]) -> list[str]:
    """Labels as they are shown. Where '1' would look like 1, strings keep their quotes."""
    texts = [str(label) for label in labels]
    return texts if len(set(texts)) == len(texts) else [repr(label) for label in labels]


def headings_of(names: Sequence[str]) -> list[str]:
    """Metrics' names without `min:` and `max:`, unless only that tells two apart."""
    bare = [bare_name(name) for name in names]
    return bare if len(set(bare)) == len(bare) else list(names)


def position_of(label: Any, labels: Sequence[Any], dim: Hashable) -> int:
    """Where `label` stands among a dimension's `labels`."""
    label = label.item() if isinstance(label, np.generic) else label
    for matches in (_same, _nearly_same):
        found = [index for index, known in enumerate(labels) if matches(label, known)]
        if len(found) == 1:
            return found[0]
    hint = did_you_mean(label, filter(_is_text, labels)) if _is_text(label) else ""
    known = some_of([repr(known) for known in labels], most=10)
    raise UsageError(f"There is no single {dim} {label!r}.{hint} The labels are: {known}.")


def _is_text(label: object) -> bool:
    return isinstance(label, str)


def _same(label: Any, known: Any) -> bool:
    return (label == known) is True or (label != label and known != known) is True


def _nearly_same(label: Any, known: Any) -> bool:
    if isinstance(label, float) and isinstance(known, int | float):
        return math.isclose(label, known, rel_tol=1e-7)  # 0.1 * 3, or a float32.
    # A sweep labels a tuple or a path with its text.
    return not isinstance(label, str | int | float) and known in (str(label), repr(label))


def require_dimension(
    data: xr.Dataset | xr.DataArray, dim: str, option: str, otherwise: str = ""
) -> None:
    """Raise unless `dim`, which the user gave as `option`, is a dimension."""
    dims = [str(name) for name in data.dims]
    if dim not in dims:
        raise UsageError(
            f"There is no dimension {dim!r}.{did_you_mean(str(dim), dims)} "
            f"Set `{option}` to one of: {', '.join(dims) or '(there are none)'}.{otherwise}"
        )


def metric_named(name: str, known: Iterable[Hashable]) -> str:
    """The variable that `name` means, with or without `min:` or `max:` on either side."""
    names = [str(candidate) for candidate in known]
    if name in names:
        return name
    found = [candidate for candidate in names if bare_name(candidate) == bare_name(str(name))]
    if len(found) != 1:
        raise UsageError(
            f"There is no metric {name!r}.{did_you_mean(str(name), names)} "
            f"The metrics are: {some_of(names, most=20)}."
        )
    return found[0]


def ending_in(variable: xr.DataArray, *dims: Hashable) -> xr.DataArray:
    """`variable` with `dims` as its last dimensions."""
    return variable if variable.dims[-len(dims) :] == dims else variable.transpose(..., *dims)


def cell_at(variable: xr.DataArray, position: Sequence[int]) -> str:
    """The labels of one element, as in `method='adam', seed=3`."""
    return describe_cell(
        {
            str(dim): labels_of(variable, dim)[index]
            for dim, index in zip(variable.dims, position, strict=True)
        }
    )


def require_choice(option: str, value: object, choices: Sequence[str]) -> None:
    """Raise unless `value` is one of an option's `choices`."""
    if value not in choices:
        raise UsageError(
            f"{option}={value!r} is not known.{did_you_mean(str(value), choices)} "
            f"Choose from: {', '.join(choices)}."
        )


def check_directions(directions: Mapping[str, object]) -> None:
    """Raise unless each value of the option `directions` is a direction."""
    for name, direction in directions.items():
        require_choice(f"directions[{name!r}]", direction, ("min", "max"))


def typed_label(text: str, data: xr.Dataset, dim: str) -> Any:
    """The label that `text`, as typed in a shell, stands for."""
    require_dimension(data, dim, "the name")
    labels = labels_of(data, dim)
    for label, shown in zip(labels, label_texts(labels), strict=True):
        if shown == text:
            return label
    try:
        return labels[position_of(float(text), labels, dim)]
    except ValueError:
        return labels[position_of(text, labels, dim)]
