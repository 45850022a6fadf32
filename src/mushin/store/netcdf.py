"""netCDF files that keep any sweep's Dataset exactly, and that plain xarray opens too.

What netCDF has no form for is written in one that it has, and a JSON attribute says how to undo
that.
"""

import json
import re
import unicodedata
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from mushin.core.dataset import index_of, variable_of
from mushin.core.errors import StoreError, UsageError
from mushin.core.files import replacing
from mushin.core.scalars import objects, to_plain
from mushin.store.tags import tag, untag

FORMAT_VERSION = 1

_NOTES = "mushin_netcdf"
_LEGAL_NAME = re.compile(r"[^\W_]([^/\x00-\x1f\x7f]{0,60}[^/\s\x00-\x1f\x7f])?")
# Readers take these as instructions, and would change the data by them.
_MEANINGFUL_ATTRS = frozenset({"coordinates", "scale_factor", "add_offset", "missing_value"})


def write_netcdf(dataset: xr.Dataset, path: Path) -> None:
    """Write `dataset`, replacing `path` only once the new file is whole."""
    stored_name = _legal_names([*dataset.variables, *dataset.dims])
    notes: dict[str, Any] = {"format": FORMAT_VERSION, "variables": {}}
    notes["names"] = {new: old for old, new in stored_name.items() if new != old}
    variables = {}
    for name, variable in dataset.variables.items():
        data = variable.values
        attrs, exact_attrs = _split_attrs(variable.attrs)
        note = {"dtype": data.dtype.str, "coord": name in dataset.coords, "attrs": exact_attrs}
        if data.dtype == object:
            data = np.array([_to_json(name, each) for each in data.flat], str).reshape(data.shape)
        elif data.dtype == np.float16:
            data = data.astype(np.float32)
        notes["variables"][stored_name[name]] = note
        dims = [stored_name[dim] for dim in variable.dims]
        variables[stored_name[name]] = xr.Variable(dims, data, attrs)
    attrs, notes["attrs"] = _split_attrs(dataset.attrs)
    stored = xr.Dataset(variables, attrs=attrs | {_NOTES: json.dumps(notes)})
    stored = stored.set_coords([stored_name[name] for name in dataset.coords])
    path.parent.mkdir(parents=True, exist_ok=True)
    has_complex = any(variable.dtype.kind == "c" for variable in variables.values())
    with replacing(path) as scratch:
        stored.to_netcdf(scratch, engine="netcdf4", auto_complex=has_complex or None)


def read_netcdf(path: Path) -> xr.Dataset:
    """A file of `write_netcdf`, or any other netCDF file, read whole."""
    try:
        stored = xr.load_dataset(path, engine="netcdf4", auto_complex=True)
    except OSError as error:
        raise UsageError(
            f"{path} is neither a sweep folder nor a netCDF file ({error.strerror})."
        ) from error
    if _NOTES not in stored.attrs:
        return stored
    notes = json.loads(stored.attrs.pop(_NOTES))
    if notes["format"] > FORMAT_VERSION:
        raise StoreError(f"{path} was saved by a later mushin. Upgrade mushin.")
    real_name = notes["names"].get
    variables: dict[str, Any] = {}
    coords: dict[str, Any] = {}
    # Another program may have sliced the file or added to it, and kept the notes.
    for key in dict.fromkeys([*notes["variables"], *stored.variables]):
        if key not in stored.variables:
            continue
        variable = stored.variables[key]
        note = notes["variables"].get(key, {"dtype": None, "attrs": {}})
        name, data = real_name(key, key), variable.values
        if note["dtype"] == "|O":
            data = objects([untag(json.loads(each)) for each in data.flat]).reshape(data.shape)
        elif note["dtype"] and (data.dtype.kind in "OUT" or note["dtype"] == "<f2"):
            data = data.astype(note["dtype"])
        dims = tuple(real_name(dim, dim) for dim in variable.dims)
        attrs = variable.attrs | _exact(note["attrs"])
        if dims == (name,):
            coords[name] = (dims, index_of(name, data), attrs)
        else:
            (coords if note.get("coord") else variables)[name] = variable_of(dims, data, attrs)
    return xr.Dataset(variables, coords, stored.attrs | _exact(notes["attrs"]))


def _is_legal(name: Hashable) -> bool:
    return (
        isinstance(name, str)
        and _LEGAL_NAME.fullmatch(name) is not None
        and unicodedata.is_normalized("NFC", name)
    )


def _legal_names(names: list[Hashable]) -> dict[Hashable, str]:
    stored: dict[Hashable, str] = {}
    taken = set(names)
    for name in dict.fromkeys(names):
        # A space would split the name in netCDF's list of coordinates.
        if _is_legal(name) and " " not in str(name):
            stored[name] = str(name)
            continue
        candidate = re.sub(r"[^A-Za-z0-9]+", "_", str(name))[:50].strip("_") or "unnamed"
        while candidate in taken:
            candidate += "_"
        taken.add(candidate)
        stored[name] = candidate
    return stored


def _to_json(name: Hashable, value: Any) -> str:
    try:
        return json.dumps(tag(to_plain(value)))
    except TypeError as error:
        raise UsageError(f"{name!r} holds {error}, which cannot be saved. Drop it first.") from None


def _split_attrs(attrs: Mapping[Any, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The attributes to show other programs, and those that need JSON to come back exactly."""
    shown: dict[str, Any] = {}
    exact = {}
    for name, value in attrs.items():
        showable = _is_legal(name) and name not in _MEANINGFUL_ATTRS
        if showable and type(value) is str and value and "\0" not in value:
            shown[name] = value
            continue
        if showable and (type(value) is float or (type(value) is int and abs(value) < 2**63)):
            shown[name] = value
        exact[name] = _attr_to_json(name, value)
    return shown, exact


def _attr_to_json(name: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {"dict": {key: _attr_to_json(name, each) for key, each in value.items()}}
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        return [_attr_to_json(name, each) for each in value]
    return tag(value) if type(value) is np.float32 else json.loads(_to_json(name, value))


def _exact(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _attr_from_json(stored) for name, stored in attrs.items()}


def _attr_from_json(stored: Any) -> Any:
    if isinstance(stored, list):
        return [_attr_from_json(each) for each in stored]
    return (
        _exact(stored["dict"]) if isinstance(stored, dict) and "dict" in stored else untag(stored)
    )
