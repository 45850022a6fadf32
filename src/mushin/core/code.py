"""A fingerprint of code: a digest for each function, class and constant, by name."""

from collections.abc import Mapping

Code = Mapping[str, str]

UNFILLED = ""
"""The digest of an empty cache that the task fills itself. It matches any other."""


def changed_names(before: Code, after: Code) -> list[str]:
    """The names that differ: first those that were edited, then those that came or went."""
    edited = [
        name
        for name, digest in after.items()
        if before.get(name, digest) != digest and UNFILLED not in (digest, before[name])
    ]
    # What a filled cache holds is reached on one side only, and that alone is no change.
    if not edited and UNFILLED in (*before.values(), *after.values()):
        return []
    return edited or sorted(before.keys() ^ after.keys())
