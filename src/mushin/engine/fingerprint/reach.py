"""The fingerprint of a task or a value: the project's code that it reaches, and what that reads."""

import collections
import dataclasses
import importlib
import importlib.util
import io
from collections.abc import Iterable
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from mushin.core.code import UNFILLED, Code
from mushin.core.scalars import PLAIN
from mushin.engine.fingerprint import libraries, project
from mushin.engine.fingerprint.bytecode import ANY_ITEM, Import, Program, Step, read_program
from mushin.engine.fingerprint.content import Content, hash_parts, is_config
from mushin.engine.fingerprint.patches import Patches
from mushin.engine.fingerprint.variable import ABSENT, Variable, follow
from mushin.engine.secrets import is_credential

_LOGS = (list, set, collections.deque, io.IOBase)
_LOGGING_METHODS = frozenset({"append", "appendleft", "add", "extend", "write", "flush"})
_CLASS_DATA = frozenset({"__pydantic_fields__"})
_CATCHES_MISSING_KEY = frozenset({"KeyError", "LookupError", "Exception"})
_LONGEST_TABLE = 200


class _Setting(Variable):
    """A setting of the whole process, such as JAX's precision."""

    def whole(self) -> Any:
        return libraries.changed_settings().get(self.name)


_SETTINGS = [_Setting({}, name) for name in libraries.SETTINGS]

# What a variable held before a task changed it. A call log or a cache that an earlier sweep of
# this process filled then has the digest that it has in a new process.
_before_update: dict[tuple[object, str], tuple[str, Variable]] = {}


class Reach(Content):
    """Hashes values, and notes the project's code that it meets on the way.

    A function's own hash covers its name, defaults and closure. Its body, and the globals that it
    reads, go into `code`: editing those is a change of code, and makes no new cell.

    Attributes:
        variables: Each variable that was read, with its digest, or `None` for a class that was
            only looked into. Inner ones come first.
        functions: The project's functions that were met.
    """

    def __init__(self) -> None:
        super().__init__()
        self.variables: dict[object, tuple[Variable, str | None]] = {}
        self.functions: list[FunctionType] = []
        self._entries: dict[str, set[str]] = collections.defaultdict(set)
        self._patches = Patches()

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
            self._enter(task, by_name=True)
        else:
            self._entries["the task"].add(self.digest(task))

    def add_settings(self) -> None:
        """Meet the libraries' settings that alter numbers."""
        for setting in _SETTINGS:
            if (digest := self._read(setting)) != self.digest(None):
                self._entries[setting.name].add(digest)

    def forgive_updates(self) -> None:
        """After the task ran here: take what it did to its variables as no change of code."""
        self._patches.forgive()
        after = Reach()  # One for all, so that data which many functions reach is hashed once.
        for variable, before in self.variables.values():
            if before is None:
                continue
            now = after.digest(variable.part())
            if _original(variable, now) != before:
                _before_update[variable.place, now] = (before, variable)

    def _function(self, function: FunctionType) -> tuple[object, ...]:
        name = project.qualified_name(function)
        if project.is_project_function(function):
            closure = self._enter(function, by_name=function.__name__ != "<lambda>")
        elif project.is_library_name(function):
            return (name,)
        elif function.__code__.co_qualname == "singledispatch.<locals>.wrapper":
            return name, self.digest(vars(function)["registry"])  # Its closure is a cache.
        else:  # What a library made from the user's values, such as `optax.adam(1e-3)`.
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            closure = [
                self._read(Variable(cell, free))
                for free, cell in cells
                if not libraries.is_cache(function, free)
            ]
            name = f"{name} by {function.__code__.co_qualname}"
        # Lambdas share a name, so only their bodies tell them apart.
        body = read_program(function.__code__).digest if function.__name__ == "<lambda>" else ""
        return name, body, closure, self._each([function.__defaults__, function.__kwdefaults__])

    def _enter(self, function: FunctionType, *, by_name: bool) -> list[str]:
        """Note a function's body and what it reads, and return the digests of its closure."""
        name, program = project.qualified_name(function), read_program(function.__code__)
        self.functions.append(function)
        if by_name:
            self._entries[name].add(program.digest)
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        closure = []
        for use in program.uses:
            variable = Variable(
                cells[use.name] if use.in_closure else function.__globals__, use.name
            )
            owner = name if use.in_closure else project.module_label(function.__module__)
            path = use.path
            if path[-1:] == (ANY_ITEM,) and program.names & _CATCHES_MISSING_KEY:
                path = path[:-1]  # A new entry may replace a fallback.
            digest = self._use(owner, variable, path, written=use.name in program.written)
            if use.in_closure:
                closure.append(digest)
        for attribute in [each for each in vars(function) if not each.startswith("_")]:
            self._use(name, Variable(vars(function), attribute))
        for statement in program.imports:
            self._import(statement, function, program)
        if "globals" in program.names or program.names >= {"modules", "__name__"}:
            self._neighbours(function)
        return closure

    def _neighbours(self, function: FunctionType) -> None:
        """`globals()[name]` may be any function, class or preset of the module."""
        owner, namespace = project.module_label(function.__module__), function.__globals__
        self._entries[f"{owner}.globals()"].add(UNFILLED)
        for name, value in list(namespace.items()):
            # Notebooks keep outputs under `_`, and a script's `main` holds the grid.
            if name.strip("_0123456789") in ("", "main", "In", "Out"):
                continue
            if project.is_project_name(value) or _is_preset(name, value):
                self._use(owner, Variable(namespace, name), written=True)  # As `results = {}` is.

    def _use(
        self, owner: str, variable: Variable, path: tuple[Step, ...] = (), *, written: bool = False
    ) -> str:
        """Note the narrowest part of `variable` that `path` reads."""
        value = variable.whole()
        for at, step in enumerate(path):
            if step == ANY_ITEM and not written and self._is_table(variable):
                return self._table(owner, variable)
            if isinstance(value, ModuleType) and not step.is_attribute:
                step = Step(True, "get")  # `models.get("mlp")` is no lookup in a dict.
            part = follow(value, step)
            if part is ABSENT:
                if isinstance(value, _LOGS) and step.is_attribute and step.key in _LOGGING_METHODS:
                    return ""
                if isinstance(value, ModuleType):
                    self._patch_at(value, path[at:])
                break
            if isinstance(value, ModuleType):
                self._entries[_spelled(owner, variable)].add(hash_parts(value.__name__))
                owner, variable = (
                    project.module_label(value.__name__),
                    Variable(vars(value), step.key),
                )
            elif isinstance(value, type):
                # Workers need the name bound to this class, whose other members do not count.
                self.variables.setdefault(variable.place, (variable, None))
                self._entries[f"{_spelled(owner, variable)}.__name__"].add(
                    hash_parts(value.__name__)
                )
                owner, variable = project.qualified_name(value), Variable(value, step.key)
            else:
                variable = dataclasses.replace(variable, path=(*variable.path, step))
            value = part
        last_name = variable.path[-1].key if variable.path else variable.name
        if value is ABSENT or is_credential(last_name, value):
            return ""
        digest = self._read(variable)
        unfilled = written and digest in _EMPTY
        self._entries[_spelled(owner, variable)].add(UNFILLED if unfilled else digest)
        return digest

    def _patch_at(self, module: ModuleType, path: tuple[Step, ...]) -> None:
        """Note what a script has put in a library, as with `jax.nn.relu = leaky`."""
        name = path[0].key
        value = vars(module).get(name)
        if isinstance(value, ModuleType) and path[1:]:
            self._patch_at(value, path[1:])
        elif self._patches.among(module, [name]):
            self._use(module.__name__, Variable(vars(module), name))
        elif callable(value) and project.is_library_name(value):
            self.digest(value)  # A class's methods may be patched.
            # `relu = gelu` cannot be told from the library's own alias. Workers find out.
            if value.__qualname__ != name:
                self._read(Variable(vars(module), name))

    def _is_table(self, variable: Variable) -> bool:
        """Whether it is a dict of named choices, and none that a task has filled."""
        value = variable.part()
        if type(value) is not dict or not 0 < len(value) <= _LONGEST_TABLE:
            return False
        return set(map(type, value)) == {str} and self._read(variable) == self.digest(value)

    def _table(self, owner: str, table: Variable) -> str:
        """`OPTIMIZERS[name]`: finished cells cannot have read an entry that is added later."""
        self._entries[f"{_spelled(owner, table)}[...]"].add(UNFILLED)
        root = dataclasses.replace(table, path=())
        paths = [(*table.path, Step(False, key)) for key in sorted(table.part())]
        return hash_parts([(path[-1].key, self._use(owner, root, path)) for path in paths])

    def _read(self, variable: Variable) -> str:
        digest = _original(variable, self.digest(variable.part()))
        if digest != "cycle":
            self.variables[variable.place] = (variable, digest)
        return digest

    def _class(self, cls: type) -> tuple[object, ...]:
        name = project.qualified_name(cls)
        if not project.is_project_class(cls):
            if not any(map(project.is_project_class, cls.__mro__)):
                for member in self._patches.among(cls, list(vars(cls))):
                    self._use(name, Variable(cls, member))
                return (name,)
            # What a library made of the user's class, such as `nn.remat(Block)`.
            methods = [each for each in vars(cls).values() if isinstance(each, FunctionType)]
            return name, self._each([*cls.__bases__, *methods])
        metaclass = [type(cls)] if project.is_project_class(type(cls)) else []
        self._entries[name].add(hash_parts(self._each([*cls.__bases__, *metaclass])))
        if defaults := getattr(cls, "__struct_defaults__", ()):  # msgspec keeps them in C.
            self._entries[f"{name}'s defaults"].add(self.digest(defaults))
        members = {}
        for member, value in list(vars(cls).items()):
            is_special = member.startswith("__") and member not in _CLASS_DATA
            is_method = callable(value) or isinstance(value, classmethod)
            if not is_special or (is_method and not member.startswith("__annotate")):
                members[member] = self._use(name, Variable(cls, member))
        # The classes that one function makes share a name, as its closures do.
        return (name, sorted(members.items())) if "<locals>" in cls.__qualname__ else (name,)

    def _module(self, module: ModuleType) -> tuple[object, ...]:
        """A module used whole, as in `getattr(models, name)`: any member may be read."""
        if project.is_project_module(module):
            names = [n for n in vars(module) if not n.startswith("__") or n == "__getattr__"]
            self._members(module, names)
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


def _is_preset(name: str, value: Any) -> bool:
    """A script also has timers, lists of seeds and parsed arguments, which must not count."""
    is_constant = name.isupper() and type(value) in (*PLAIN, list, tuple)
    is_config_like = isinstance(value, dict | SimpleNamespace) or dataclasses.is_dataclass(value)
    return name[0] != "_" and (is_constant or is_config_like or is_config(value))


def _original(variable: Variable, digest: str) -> str:
    return _before_update.get((variable.place, digest), (digest,))[0]


def _joint(digests: set[str]) -> str:
    return hash_parts(sorted(digests))


def _spelled(owner: str, variable: Variable) -> str:
    steps = (f".{step.key}" if step.is_attribute else f"[{step.key!r}]" for step in variable.path)
    return f"{owner}.{variable.name}{''.join(steps)}"


_EMPTY = frozenset(map(Reach().digest, (None, {}, collections.OrderedDict())))
