"""What a function does, and which outer names it reads, from its bytecode.

Bytecode is what runs. A source file may have been edited since it was imported.
"""

import dis
import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR, CO_VARARGS, CO_VARKEYWORDS
from types import CodeType
from typing import Any, NamedTuple

_FLAGS = CO_VARARGS | CO_VARKEYWORDS | CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR
_LAYOUT = frozenset({"NOP", "EXTENDED_ARG", "RESUME", "NOT_TAKEN"})
_JUMPS = frozenset(dis.hasjrel)
_GLOBAL_LOADS = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"})
_CLOSURE_LOADS = frozenset({"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"})


class _Op(NamedTuple):
    name: str
    argument: Any


class Step(NamedTuple):
    """One step from an outer name to a part of its value: `.key` or `[key]`."""

    is_attribute: bool
    key: Any


ANY_ITEM = Step(False, ...)
"""`[name]`: an item whose key is known only when the code runs."""


@dataclass(frozen=True)
class Use:
    """A global or closure variable that is read, and the part of it that is."""

    name: str
    in_closure: bool
    path: tuple[Step, ...]


class Import(NamedTuple):
    """An import statement inside a function."""

    module: str
    level: int
    names: tuple[str, ...]


@dataclass(frozen=True)
class Program:
    """A function's bytecode, with that of the functions and classes defined in it.

    Attributes:
        digest: The same for code that differs only in comments, docstrings and layout.
        uses: The outer names that it reads.
        written: The outer names that it binds, or stores items in.
        imports: Its import statements.
        names: Every global and attribute name in it.
    """

    digest: str
    uses: tuple[Use, ...]
    written: frozenset[str]
    imports: tuple[Import, ...]
    names: frozenset[str]


@lru_cache(maxsize=4096)
def read_program(code: CodeType) -> Program:
    """Analyse `code`."""
    uses: dict[Use, None] = {}
    written: set[str] = set()
    imports: list[Import] = []
    for each in nested_code(code):
        ops = _normalized(each)[0]
        for at, (op, name) in enumerate(ops):
            in_closure = op in _CLOSURE_LOADS and name in code.co_freevars
            if op in _GLOBAL_LOADS or in_closure:
                following = ops[at + 1 : at + 9]
                if _stores_item(following):
                    written.add(name)
                if not _only_counts(name, following):
                    uses[Use(name, in_closure, _path(following))] = None
            elif op in ("STORE_GLOBAL", "STORE_DEREF"):
                written.add(name)
            elif op == "IMPORT_NAME":
                imports.append(Import(name, ops[at - 2].argument, ops[at - 1].argument or ()))
    names = frozenset(name for each in nested_code(code) for name in each.co_names)
    return Program(digest_of(code), tuple(uses), frozenset(written), tuple(imports), names)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """`code` and all the code defined in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def digest_of(code: CodeType) -> str:
    """A hash of what `code` does."""
    ops, handlers = _normalized(code)
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    body = [(op, _spelled(argument)) for op, argument in ops]
    text = ascii((arguments, code.co_flags & _FLAGS, body, handlers))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _spelled(constant: Any) -> Any:
    if isinstance(constant, CodeType):
        return digest_of(constant)
    if isinstance(constant, frozenset):
        return sorted(map(ascii, constant))
    return constant


@lru_cache(maxsize=256)
def _normalized(code: CodeType) -> tuple[list[_Op], list[tuple[int, ...]]]:
    """The instructions and exception handlers, without what line breaks and docstrings leave."""
    bytecode = dis.Bytecode(code)
    ops: list[_Op] = []
    place = {}
    jumps = []
    for instruction in bytecode:
        place[instruction.offset] = len(ops)
        name, argument = instruction.opname.replace("_BORROW", ""), instruction.argval
        if name in _LAYOUT:
            continue
        if name == "STORE_NAME" and argument in ("__doc__", "__firstlineno__"):
            ops.pop()
        elif instruction.opcode in _JUMPS:
            jumps.append(len(ops))
            ops.append(_Op(re.sub("_(FOR|BACK)WARD|_NO_INTERRUPT", "", name), argument))
        elif fused := re.fullmatch("((?:LOAD|STORE)_FAST)_((?:LOAD|STORE)_FAST)", name):
            ops += map(_Op, fused.groups(), argument)  # Python fuses them only within a line.
        elif name == "KW_NAMES":
            ops.append(_Op(name, code.co_consts[instruction.arg or 0]))
        elif name == "BINARY_OP" and instruction.argrepr == "[]":
            ops.append(_Op("BINARY_SUBSCR", None))
        else:
            ops.append(_Op("LOAD_CONST" if name == "LOAD_SMALL_INT" else name, argument))
    for at in jumps:
        ops[at] = _Op(ops[at].name, place[ops[at].argument])
    handlers = [
        (place.get(entry.start, -1), place.get(entry.end, len(ops)), place[entry.target])
        for entry in bytecode.exception_entries  # type: ignore[attr-defined]
    ]
    return ops, [handler for handler in handlers if handler[0] != handler[1]]


def _path(following: list[_Op]) -> tuple[Step, ...]:
    match following:
        case [("LOAD_ATTR" | "LOAD_METHOD", name), *rest]:
            key = _constant_argument(rest) if name == "get" else None
            return (Step(True, name), *_path(rest)) if key is None else (Step(False, key),)
        case [("LOAD_CONST", str() | int() as key), ("BINARY_SUBSCR", _), *rest]:
            return (Step(False, key), *_path(rest))
        case [("LOAD_FAST" | "LOAD_DEREF", _), ("BINARY_SUBSCR", _), *_]:
            return (ANY_ITEM,)
        case [("LOAD_FAST" | "LOAD_DEREF", _), ("LOAD_ATTR", _), ("BINARY_SUBSCR", _), *_]:
            return (ANY_ITEM,)
    return ()


def _constant_argument(following: list[_Op]) -> str | None:
    """The key of a call such as `get("lr")` or `get("lr", 0.1)`."""
    match following:
        case [("LOAD_CONST", str() as key), ("PRECALL" | "CALL", 1), *_]:
            return key
        case [("LOAD_CONST", str() as key), ("LOAD_CONST", _), ("PRECALL" | "CALL", 2), *_]:
            return key
    return None


def _stores_item(following: list[_Op]) -> bool:
    match following:
        case [("LOAD_FAST" | "LOAD_DEREF" | "LOAD_CONST", _), ("STORE_SUBSCR", _), *_]:
            return True
        case [("LOAD_ATTR" | "LOAD_METHOD", "setdefault"), *_]:
            return True
    return False


def _only_counts(name: str, following: list[_Op]) -> bool:
    """Whether a load is the first half of `name += 1`."""
    match following:
        case [("LOAD_CONST", _), ("BINARY_OP", _), ("STORE_GLOBAL" | "STORE_DEREF", stored), *_]:
            return bool(stored == name)
    return False
