"""Saying why a task cannot be traced: which parameter, on which line, and what to write."""

import linecache
import re
import traceback
from collections.abc import Mapping
from types import FrameType
from typing import Any

import jax

from mushin.core.errors import UsageError
from mushin.engine.fingerprint.project import is_project_file

_FIXES = (
    (r"\bRngs\((?!.*random\.)", "Write nnx.Rngs(jax.random.key({name}))."),
    (
        r"\b(seed|manual_seed|default_rng|RandomState|Random)\(",
        "Draw from jax.random, with jax.random.key({name}).",
    ),
    (
        r"\b(float|int|round)\(|\.(item|tolist)\(",
        "Keep it a JAX array, and return it as one: mushin converts results itself.",
    ),
    (r"_schedule\(", "Give the schedule a peak of 1.0, and multiply its result by {name}."),
    (r"\b(if|while|and|or|not|assert|min|max)\b", "Choose with jnp.where or jax.lax.cond."),
    (r"\brange\(", "Loop with jax.lax.fori_loop."),
    (r"\b(np|numpy|math)\.", "Use jax.numpy here."),
)
_ANY_FIX = "Use only JAX's operations on it; shapes and Python's control flow cannot depend on it."


class TraceError(UsageError):
    """A task cannot be run under `jit=`."""


def explain(error: Exception, tracers: Mapping[str, Any]) -> TraceError | None:
    """The error to show for one that tracing caused; `None` if the task would fail anyway."""
    frames = [
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if is_project_file(frame.f_globals.get("__file__") or frame.f_code.co_filename)
    ]
    is_jax = isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError)
    sources = [linecache.getline(each.f_code.co_filename, line).strip() for each, line in frames]
    named = _named_on_line(frames[-1][0], sources[-1], tracers) if frames else []
    # Libraries such as `random` refuse a tracer with a TypeError that does not mention it.
    refused = isinstance(error, TypeError) and named and re.search(_FIXES[1][0], sources[-1])
    if not (is_jax or refused or re.search("Tracer|Traced", str(error))):
        return None
    names = named or list(tracers)
    source = sources[-1] if frames else ""
    fix = next((fix for pattern, fix in _FIXES if re.search(pattern, source)), _ANY_FIX)
    place = f"{frames[-1][0].f_code.co_filename}, line {frames[-1][1]}" if frames else "the task"
    listed = (" or " if named else " and ").join(map(repr, names))
    subject = listed if named else f"a result that JAX computes, with {listed} traced,"
    way_out = f"Or take {listed} out of jit=." if named else "Or run without jit=."
    return TraceError(
        f"Under jit=, {subject} has no value yet at {place}:\n    {source}\n"
        f"{fix.format(name=names[0])} {way_out}"
    )


def _named_on_line(frame: FrameType, source: str, tracers: Mapping[str, Any]) -> list[str]:
    """The traced parameters that a line uses, under whatever local name."""
    local = frame.f_locals
    values = [local[word] for word in re.findall(r"(?<![.\w])\w+", source) if word in local]
    return [name for name, tracer in tracers.items() if any(each is tracer for each in values)]
