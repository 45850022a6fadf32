"""Each cell's keyword arguments. A task that changes one changes only its own."""

import copy
import mmap
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from types import ModuleType
from typing import IO, Any, Protocol

import numpy as np

from mushin.core.grid import Grid
from mushin.core.scalars import PLAIN
from mushin.engine.fingerprint.content import is_config

_LARGE_ARRAY_BYTES = 1 << 20
_JAX_ALIGNMENT = 64


class Binder(Protocol):
    """Gives the task's keyword arguments for a cell. It is sent to workers, and called there."""

    def __call__(self, cell: int, traced: Mapping[str, Any] | None = None, /) -> dict[str, Any]:
        """The arguments of `cell`.

        Under `jit=`, `traced` has a tracer for some of the grid's parameters. It must take their
        place wherever they are used, also in what is built from `${name}`.
        """


class Arguments:
    """A `Binder` for Python values.

    Args:
        grid: The cells.
        values: For each of the grid's parameters, its values in order.
    """

    def __init__(self, grid: Grid, values: Mapping[str, Sequence[Any]]) -> None:
        self.values = values
        self._fixed = {each.name: values[each.name][0] for each in grid.parameters}
        self._axes = [(axis.name, values[axis.name], grid.strides[axis.name]) for axis in grid.axes]
        self._mutable = [
            name for name, each in values.items() if not PLAIN.issuperset(map(type, each))
        ]
        self._copiers: dict[int, _Copier] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_copiers": {}}

    def __call__(self, cell: int, traced: Mapping[str, Any] | None = None, /) -> dict[str, Any]:
        """The arguments of `cell`."""
        arguments = self._fixed.copy()
        for name, values, stride in self._axes:
            arguments[name] = values[cell // stride % len(values)]
        if traced:
            arguments |= traced
        if self._mutable:
            names = (name for name in self._mutable if name not in (traced or ()))
            copiers = {name: self._copier(arguments[name]) for name in names}
            # One memo, so that an optimizer still points at the model that came with it.
            memo = _copy_nnx([node for each in copiers.values() for node in each.nnx_nodes])
            for name, copier in copiers.items():
                arguments[name] = copier(name, arguments, memo, traced=bool(traced))
        return arguments

    def _copier(self, value: Any) -> "_Copier":
        if id(value) not in self._copiers:
            self._copiers[id(value)] = _Copier(value)
        return self._copiers[id(value)]


def _copy_nnx(nodes: list[Any]) -> dict[int, Any]:
    """Copies by the id of their original. NNX's own `deepcopy` ignores the memo."""
    if not nodes:
        return {}
    nnx = sys.modules["flax.nnx"]
    graph, state = nnx.split(nodes)
    copies = nnx.merge(copy.deepcopy(graph), copy.deepcopy(state))
    return dict(zip(map(id, nodes), copies, strict=True))


class _Copier:
    """Copies one value, cell after cell, as cheaply as its parts allow."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self._shared: dict[int, Any] = {}
        self._large: list[_CopyOnWrite] = []
        self._configs: list[Any] = []
        self._attribute_dicts: list[dict[Any, Any]] = []
        self.nnx_nodes: list[Any] = []
        nnx = sys.modules.get("flax.nnx")
        for leaf in _leaves(value, set()):
            if is_config(leaf):
                self._configs.append(leaf)
            elif isinstance(leaf, dict):
                self._attribute_dicts.append(leaf)
            elif type(leaf) is np.ndarray and leaf.flags.writeable and _is_large(leaf):
                self._large.append(_CopyOnWrite(leaf))
            elif not _needs_and_allows_copy(leaf):
                self._shared[id(leaf)] = leaf
            elif nnx and isinstance(leaf, nnx.Pytree | nnx.Variable):
                self.nnx_nodes.append(leaf)

    def __call__(
        self, name: str, siblings: dict[str, Any], memo: dict[int, Any], *, traced: bool
    ) -> Any:
        memo |= self._shared
        for large in self._large:
            if id(large.array) not in memo:
                # A trace serves many cells, so its one copy would not repay the file.
                memo[id(large.array)] = large.whole_copy() if traced else large.copy()
        for config in self._configs:
            from mushin.engine.config.targets import build

            memo[id(config)] = build(config, name, siblings)
        for each in self._attribute_dicts:
            memo[id(each)] = copy.copy(each)
            dict.update(memo[id(each)], _copied(dict(each), memo))
        return _copied(self._value, memo) if self._configs else copy.deepcopy(self._value, memo)


def _copied(value: Any, memo: dict[int, Any]) -> Any:
    """`deepcopy`, but `memo` also replaces classes, which is what `builds` returns."""
    if id(value) in memo:
        return memo[id(value)]
    if type(value) is dict:
        return {key: _copied(each, memo) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_copied(each, memo) for each in value)
    return copy.deepcopy(value, memo)


def _leaves(value: Any, seen: set[int]) -> Iterator[Any]:
    if type(value) in PLAIN or id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each, seen)
        try:
            getattr(value, "__deepcopy__", None)
        except KeyError:  # A dict with `__getattr__ = dict.__getitem__`, which `deepcopy` trips on.
            yield value
    else:
        yield value


def _is_large(array: Any) -> bool:
    return array.nbytes >= _LARGE_ARRAY_BYTES and array.dtype.kind in "biufc"


def _needs_and_allows_copy(leaf: Any) -> bool:
    jax = sys.modules.get("jax")
    if type(leaf) is object or isinstance(leaf, ModuleType | np.memmap):
        return False
    if isinstance(leaf, np.ndarray):
        return leaf.flags.writeable
    if jax and isinstance(leaf, jax.Array):
        return not _is_large(leaf)  # A small one is likely a parameter, which a step may donate.
    try:
        copy.deepcopy(leaf)
    except Exception:  # It holds a lock, a file or a connection: all cells use the one.
        return False
    return True


class _CopyOnWrite:
    """Private copies of a large array that cost only the pages that a task writes to."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self._order: Any = "F" if array.flags.fnc else "C"

    @cached_property
    def _file(self) -> IO[bytes] | None:
        with suppress(OSError), ExitStack() as on_failure:  # The scratch disk may be too small.
            file = on_failure.enter_context(tempfile.TemporaryFile())
            file.write(self.array.ravel(self._order).data)
            file.flush()
            on_failure.pop_all()
            return file
        return None

    def __del__(self) -> None:
        if file := vars(self).get("_file"):
            file.close()

    def whole_copy(self) -> Any:
        """A copy in memory, placed so that JAX on a CPU takes it over without another."""
        room = np.empty(self.array.nbytes + _JAX_ALIGNMENT, np.uint8)
        offset = -room.ctypes.data % _JAX_ALIGNMENT
        whole = np.ndarray(self.array.shape, self.array.dtype, room, offset, order=self._order)
        whole[...] = self.array
        return whole

    def copy(self) -> Any:
        if self._file is None:
            return self.whole_copy()
        pages = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_COPY)
        return np.ndarray(self.array.shape, self.array.dtype, pages, order=self._order)
