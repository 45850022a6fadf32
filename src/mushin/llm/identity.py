"""Knowing a system by its code, config and prompt, but not by the state of its connections."""

import contextlib
import functools
import os
import re
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from mushin.core.code import Code
from mushin.engine.fingerprint.bytecode import nested_code
from mushin.engine.fingerprint.content import hash_parts
from mushin.engine.fingerprint.project import is_project_class, is_project_file
from mushin.engine.fingerprint.reach import Reach
from mushin.engine.fingerprint.variable import Variable
from mushin.engine.secrets import is_credential, is_secret_variable
from mushin.llm.tallies import tallies_in

KEY_ATTRIBUTE = "mushin_cache_key"

# Their objects carry calls, and have no say in an answer.
_PLUMBING = re.compile(
    r"(_?(asyncio|io|queue|socket|ssl|thread)|aiohttp\.connector|anyio|concurrent|grpc|logging"
    r"|http\.cookiejar|httpcore\d*|multiprocessing|requests\.cookies|select(ors)?|threading|tqdm"
    r"|httpx\d*\..*ClientState|opentelemetry|urllib3\._collections|uvloop)(\.|$)"
)
_WRITING = frozenset(
    {"write", "writelines", "write_text", "write_bytes", "writerow", "dump", "print"}
)
_HEADERS = ("Headers", "CaseInsensitiveDict", "CIMultiDict")
_LAZY = ("_platform", "_lazy_")  # What the providers' clients fill in at their first call.
_ABSENT = "absent"

# What calls of a system did to it, by place and by key, as `Reach.forgive_updates` has it. Places
# are ids, so that a deleted model is freed.
_digest_before_calls: dict[tuple[object, str], str] = {}
_key_before_calls: dict[str, str] = {}


@dataclass(frozen=True)
class Identity:
    """All that is known to decide a system's outputs.

    Attributes:
        key: The hash of it.
        parts: A hash for each named part, to say what changed.
        texts: The strings and paths that the system holds. Some may name files that it reads.
        folders: Where a relative one of those may lie.
        writes: Whether its code writes files.
        secrets: The credentials that it holds, by name.
    """

    key: str
    parts: Code
    texts: frozenset[str]
    folders: tuple[Path, ...]
    writes: bool
    secrets: Mapping[str, str]


class Watched:
    """A system's `identity`, taken before any call.

    Args:
        system: A function, an object or a config.
        arrays: The hashes of arrays met so far. Systems often share their weights.
    """

    def __init__(self, system: Any, arrays: dict[int, Any]) -> None:
        self._system = system
        reach = _SystemReach(arrays)
        identity = reach.identify(system)
        if tallies := tallies_in(reach.functions, identity.texts):
            reach = _SystemReach(arrays, tallies)
            identity = reach.identify(system)
        self._reach = reach
        self.identity = identity

    def forgive_updates(self) -> None:
        """After calls: take what they did to the system as no change of it."""
        before = self._reach
        after = _SystemReach(before.arrays, before.tallies, before).identify(self._system)
        if after.key != self.identity.key:
            _key_before_calls[after.key] = self.identity.key


class _SystemReach(Reach):
    """Hashes an object attribute by attribute, so that each can be left out or forgiven."""

    def __init__(
        self,
        arrays: dict[int, Any],
        tallies: frozenset[str] = frozenset(),
        before: "_SystemReach | None" = None,
    ) -> None:
        super().__init__()
        self.arrays = arrays
        self.tallies = tallies
        self._before = before
        self._digests: dict[object, str] = {}
        self._texts: set[str] = set()
        self._secrets: dict[str, str] = {}

    def identify(self, system: Any) -> Identity:
        whole = self.digest(system)
        parts, names = dict(self.code), set[str]()
        for function in self.functions:
            codes = list(nested_code(function.__code__))
            names |= {name for code in codes for name in code.co_names}
            constants = {c for code in codes for c in code.co_consts if isinstance(c, str)}
            self._texts |= constants - {function.__doc__}
        if names & {"environ", "getenv"}:
            parts |= _environment(self._texts)
        key = hash_parts(whole, sorted(parts.items()))
        sources = {function.__code__.co_filename for function in self.functions}
        folders = sorted({Path(file).parent for file in sources if is_project_file(file)})
        return Identity(
            _key_before_calls.get(key, key),
            parts,
            frozenset(self._texts),
            (Path(), *folders),
            bool(names & _WRITING),
            self._secrets,
        )

    def digest(self, value: Any) -> str:
        if isinstance(value, str | PurePath):
            self._texts.add(str(value))
        return super().digest(value)

    def _each(self, values: Any) -> list[object]:
        values = list(values)
        self._texts.update(each for each in values if type(each) is str)
        return super()._each(values)

    def _items(self, mapping: Any) -> tuple[object, ...]:
        self._note_secrets(mapping)
        return super()._items(mapping)

    def _note_secrets(self, mapping: Mapping[Any, Any]) -> None:
        for name, value in mapping.items():
            if is_credential(name, value):
                self._secrets[f"{len(self._secrets)}.{name}"] = value

    def _array(self, value: Any, array: Any) -> tuple[object, ...]:
        if id(value) not in self.arrays:
            self.arrays[id(value)] = (value, super()._array(value, array))
        parts: tuple[object, ...] = self.arrays[id(value)][1]
        return parts

    def _use(self, owner: str, variable: Variable, *path: Any, **how: Any) -> str:
        self._note_secrets({variable.name: variable.whole()})
        return super()._use(owner, variable, *path, **how)

    def _read(self, variable: Variable) -> str:
        if variable.path and self._is_tally(variable.path[-1].key, variable.part()):
            return ""
        place, now = variable.place, super()._read(variable)
        if self._before is not None:
            was_there = (id(variable.holder),) in self._before._digests
            before = self._before._digests.get(place, _ABSENT if was_there else now)
            if before != now:
                _digest_before_calls[place, now] = before
        digest = self._digests[place] = _digest_before_calls.get((place, now), now)
        return digest

    def _is_tally(self, name: Any, value: Any) -> bool:
        return name in self.tallies and isinstance(value, int | float | list | set | dict | deque)

    def _object(self, value: Any) -> tuple[object, ...]:
        kind = type(value)
        if _is_plumbing(kind):
            return (kind.__name__,)
        if hasattr(kind, KEY_ATTRIBUTE) or KEY_ATTRIBUTE in getattr(value, "__dict__", ()):
            return self.digest(kind), self.digest(getattr(value, KEY_ATTRIBUTE))
        if isinstance(value, Mapping) and kind.__name__.endswith(_HEADERS):
            return self._items({str(k).replace("-", "_"): each for k, each in value.items()})
        if not _is_its_attributes(value):
            return super()._object(value)
        return self.digest(kind), list(self._attributes(value))

    def _attributes(self, value: Any) -> Iterator[tuple[str, str]]:
        kind, state = type(value), vars(value)
        is_own = all(is_project_class(each) for each in kind.__mro__ if _has_methods(each))
        self._note_secrets(state)
        self._digests[id(state),] = ""
        for name, held in sorted(state.items()):
            is_cached = isinstance(getattr(kind, name, None), functools.cached_property)
            is_lazy = is_cached or name.startswith(_LAZY)
            if is_credential(name, held) or (is_own and self._is_tally(name, held)):
                continue
            if _is_plumbing(type(held)) or (is_lazy and not is_project_class(kind)):
                continue
            digest = self._read(Variable(state, name))
            # None is left out like the socket that takes its place.
            if digest not in (_ABSENT, _NONE):
                yield name, digest
                if is_project_class(kind):
                    self._entries[f"{kind.__name__}.{name}"].add(digest)


_NONE = Reach().digest(None)


def _environment(texts: set[str]) -> dict[str, str]:
    """The variables that are set, among the strings of a system that reads the environment."""
    # A shell sets `_` to the command, and most code that holds "_" only splits at it.
    found = {name: value for name, value in os.environ.items() if name in texts and name != "_"}
    return {f"${k}": hash_parts(v) for k, v in found.items() if not is_secret_variable(k)}


def _is_plumbing(kind: type) -> bool:
    names = (f"{each.__module__}.{each.__name__}" for each in kind.__mro__)
    return any(map(_PLUMBING.match, names)) and not is_project_class(kind)


def _has_methods(kind: type) -> bool:
    return kind.__module__ not in ("builtins", "abc", "typing")


class _Plain:
    pass


def _is_its_attributes(value: Any) -> bool:
    """Whether `__dict__` is all there is to `value`, and pickle would say so too."""
    kind = type(value)
    hooks = ("__reduce_ex__", "__reduce__", "__getstate__")
    with contextlib.suppress(TypeError):
        return (
            kind.__basicsize__ == _Plain.__basicsize__
            and not kind.__itemsize__
            and "__wrapped__" not in vars(value)
            and all(getattr(kind, hook) is getattr(object, hook) for hook in hooks)
        )
    return False
