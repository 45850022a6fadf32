"""The fingerprint of a task or a value: the project's code that it reaches, and what that reads."""

import argparse
import collections
import contextlib
import dataclasses
import importlib
import importlib.util
import io
from collections.abc import Iterable
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from mushin.core.code import UNFILLED, Code
from mushin.engine.fingerprint import project
from mushin.engine.fingerprint.bytecode import Import, Program, Step, read_program
from mushin.engine.fingerprint.content import Content, hash_parts, is_config
from mushin.engine.secrets import is_credential

_ABSENT = object()
_LOGS = (list, set, collections.deque, io.IOBase)
_LOGGING_METHODS = frozenset({"append", "appendleft", "add", "extend", "write", "flush"})
_CLASS_DATA = frozenset({"__pydantic_fields__"})


@dataclasses.dataclass(frozen=True)
class Variable:
    """A place that code reads: a module's or a class's attribute, or a closure's cell.

    Attributes:
        holder: The module's namespace, the class or the cell.
        name: The variable's name there.
        path: The part of its value that is read.
    """

    holder: dict[str, Any] | type | CellType
    name: str
    path: tuple[Step, ...] = ()

    @property
    def place(self) -> object:
        """What tells this variable from any other."""
        return id(self.holder), self.name, self.path

    def whole(self) -> Any:
        """The variable's value now."""
        if isinstance(self.holder, CellType):
            with contextlib.suppress(ValueError):
                return self.holder.cell_contents
            return _ABSENT
        namespace = self.holder if isinstance(self.holder, dict) else vars(self.holder)
        return namespace.get(self.name, _ABSENT)

    def part(self) -> Any:
        """The part of it that is read."""
        value = self.whole()
        for step in self.path:
            value = _follow(value, step)
        return value


# What a variable held before a task changed it. A call log or a cache that an earlier sweep of
# this process filled then has the digest that it has in a new process.
_before_update: dict[tuple[object, str], tuple[str, Variable]] = {}


class Reach(Content):
    """Hashes values, and notes the project's code that it meets on the way.

    A function's own hash covers its name, defaults and closure. Its body, and the globals that it
    reads, go into `code`: editing those is a change of code, and makes no new cell.

    Attributes:
        variables: Each variable that was read, with its digest. Inner ones come first.
        functions: The project's functions that were met.
    """

    def __init__(self) -> None:
        super().__init__()
        self.variables: dict[object, tuple[Variable, str]] = {}
        self.functions: list[FunctionType] = []
        self._entries: dict[str, set[str]] = collections.defaultdict(set)

    @property
    def code(self) -> Code:
        """The fingerprint of all that was met."""
        return {
            name: min(digests) if len(digests) == 1 or UNFILLED in digests else _joint(digests)
            for name, digests in sorted(self._entries.items())
        }

    def add_task(self, task: Any) -> None:
        """Meet a task. Its defaults are left out, as they are the cells' fixed values."""
        if isinstance(task, FunctionType) and project.is_project_function(task):
            self._known[id(task)] = (task, "task")
            self._enter(task)
        else:
            self._entries["the task"].add(self.digest(task))

    def forgive_updates(self) -> None:
        """After the task ran here: take what it did to its variables as no change of code."""
        for variable, before in self.variables.values():
            now = Reach().digest(variable.part())
            if _original(variable, now) != before:
                _before_update[variable.place, now] = (before, variable)

    def _function(self, function: FunctionType) -> tuple[object, ...]:
        name = project.qualified_name(function)
        if project.is_project_function(function):
            closure = self._enter(function)
        elif project.is_library_name(function):
            return (name,)
        else:  # What a library made from the user's values, such as `optax.adam(1e-3)`.
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            closure = [self._read(Variable(cell, free)) for free, cell in cells]
            name = f"{name} by {function.__code__.co_qualname}"
        # Lambdas share a name, so only their bodies tell them apart.
        body = read_program(function.__code__).digest if function.__name__ == "<lambda>" else ""
        return name, body, closure, self._each([function.__defaults__, function.__kwdefaults__])

    def _enter(self, function: FunctionType) -> list[str]:
        """Note a function's body and what it reads, and return the digests of its closure."""
        name, program = project.qualified_name(function), read_program(function.__code__)
        self.functions.append(function)
        self._entries[name].add(program.digest)
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        closure = []
        for use in program.uses:
            variable = Variable(
                cells[use.name] if use.in_closure else function.__globals__, use.name
            )
            owner = name if use.in_closure else project.module_label(function.__module__)
            digest = self._use(owner, variable, use.path, written=use.name in program.written)
            if use.in_closure:
                closure.append(digest)
        for attribute in [each for each in vars(function) if not each.startswith("_")]:
            self._use(name, Variable(vars(function), attribute))
        for statement in program.imports:
            self._import(statement, function, program)
        return closure

    def _use(
        self, owner: str, variable: Variable, path: tuple[Step, ...] = (), *, written: bool = False
    ) -> str:
        """Note the narrowest part of `variable` that `path` reads."""
        value = variable.whole()
        for step in path:
            part = _follow(value, step)
            if part is _ABSENT:
                if isinstance(value, _LOGS) and step.is_attribute and step.key in _LOGGING_METHODS:
                    return ""
                break
            if isinstance(value, ModuleType):
                self._entries[_spelled(owner, variable)].add(hash_parts(value.__name__))
                owner, variable = (
                    project.module_label(value.__name__),
                    Variable(vars(value), step.key),
                )
            else:
                variable = dataclasses.replace(variable, path=(*variable.path, step))
            value = part
        last_name = variable.path[-1].key if variable.path else variable.name
        if value is _ABSENT or is_credential(last_name, value):
            return ""
        digest = self._read(variable)
        unfilled = written and digest in _EMPTY
        self._entries[_spelled(owner, variable)].add(UNFILLED if unfilled else digest)
        return digest

    def _read(self, variable: Variable) -> str:
        digest = _original(variable, self.digest(variable.part()))
        if digest != "cycle":
            self.variables[variable.place] = (variable, digest)
        return digest

    def _class(self, cls: type) -> tuple[object, ...]:
        name = project.qualified_name(cls)
        if project.is_project_class(cls):
            self._entries[name].add(hash_parts(self._each(cls.__bases__)))
            for member, value in list(vars(cls).items()):
                is_special = member.startswith("__") and member not in _CLASS_DATA
                if not is_special or (callable(value) and not member.startswith("__annotate")):
                    self._use(name, Variable(cls, member))
        return (name,)

    def _module(self, module: ModuleType) -> tuple[object, ...]:
        """A module used whole, as in `getattr(models, name)`: any member may be read."""
        if project.is_project_module(module):
            self._members(module, [name for name in vars(module) if not name.startswith("__")])
        return (module.__name__,)

    def _members(self, module: ModuleType, names: Iterable[str]) -> None:
        for name in names:
            self._use(project.module_label(module.__name__), Variable(vars(module), name))

    def _import(self, statement: Import, function: FunctionType, program: Program) -> None:
        package = function.__globals__.get("__package__")
        try:
            name = importlib.util.resolve_name("." * statement.level + statement.module, package)
            if not project.is_project_package(name.partition(".")[0]):
                return
            module = __import__(name, fromlist=statement.names)
        except Exception:  # The task reports it, if it ever gets to this line.
            return
        self._imported(module, program, set())

    def _imported(self, module: ModuleType, program: Program, seen: set[ModuleType]) -> None:
        """A module in a local variable: the members that the function names may be read."""
        seen.add(module)
        if "getattr" in program.names:
            self.digest(module)
        for name in sorted(program.names & vars(module).keys()):
            member = vars(module)[name]
            if not isinstance(member, ModuleType):
                self._members(module, [name])
            elif member not in seen and project.is_project_module(member):
                self._imported(member, program, seen)


def _follow(value: Any, step: Step) -> Any:
    """The part of a module, a namespace or a dict of settings that `step` reads."""
    if not step.is_attribute:
        return value.get(step.key, _ABSENT) if type(value) is dict else _ABSENT
    if isinstance(value, ModuleType):
        is_settings = project.is_project_module(value)
    elif isinstance(value, type) or is_config(value):
        is_settings = False
    else:
        is_namespace = isinstance(value, argparse.Namespace | SimpleNamespace)
        is_settings = is_namespace or dataclasses.is_dataclass(value)
    return getattr(value, "__dict__", {}).get(step.key, _ABSENT) if is_settings else _ABSENT


def _original(variable: Variable, digest: str) -> str:
    return _before_update.get((variable.place, digest), (digest,))[0]


def _joint(digests: set[str]) -> str:
    return hash_parts(sorted(digests))


def _spelled(owner: str, variable: Variable) -> str:
    steps = (f".{step.key}" if step.is_attribute else f"[{step.key!r}]" for step in variable.path)
    return f"{owner}.{variable.name}{''.join(steps)}"


_EMPTY = frozenset(map(Reach().digest, (None, {}, collections.OrderedDict())))
