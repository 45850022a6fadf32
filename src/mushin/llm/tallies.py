"""Attributes that code only adds to, such as a client's count of calls, and never reads."""

import dis
from collections.abc import Collection, Iterable, Iterator
from types import CodeType, FunctionType

from mushin.engine.fingerprint.bytecode import nested_code

_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_ADDING = frozenset({"append", "appendleft", "add", "extend"})
_READING_ALL = frozenset({"vars", "__dict__", "asdict", "astuple", "model_dump"})


def tallies_in(functions: Iterable[FunctionType], texts: Collection[str]) -> frozenset[str]:
    """The names that `functions` use only as in `self.calls += 1` or `self.log.append(...)`.

    A name in one of `texts` may be read by `getattr` or by a template, so it is no tally.
    """
    added_to, read = set[str](), set[str]()
    for function in functions:
        for code in nested_code(function.__code__):
            if _READING_ALL.intersection(code.co_names):
                return frozenset()
            # A dataclass's own `__eq__` and `__repr__` read every field, but decide no output.
            if code.co_filename != "<string>" or code.co_name not in ("__eq__", "__repr__"):
                for name, only_adds in _attribute_loads(code):
                    (added_to if only_adds else read).add(name)
    return frozenset(
        name
        for name in added_to - read
        if not any(text == name or f".{name}" in text for text in texts)
    )


def _attribute_loads(code: CodeType) -> Iterator[tuple[str, bool]]:
    ops = [(op.opname, op.argval) for op in dis.get_instructions(code)]
    ops = [op for op in ops if op[0] != "EXTENDED_ARG"]
    for at, (op, name) in enumerate(ops):
        if op in _LOADS:
            adds_in_place = ops[at - 1] == ("COPY", 1)
            adds_to_item = ops[at + 2 : at + 4] == [("COPY", 2), ("COPY", 2)]
            appends = ops[at + 1][0] in _LOADS and ops[at + 1][1] in _ADDING
            yield (
                name,
                adds_in_place or appends or (adds_to_item and ops[at + 1][0] == "LOAD_CONST"),
            )
