"""A fingerprint of code: a digest for each function, class and constant, by name."""

from collections.abc import Mapping

Code = Mapping[str, str]

UNFILLED = ""
"""The digest of what may gain content: an empty cache that the task fills, or a table in which it
looks up entries. It matches any other."""


def changed_names(before: Code, after: Code) -> list[str]:
    """The names that differ: first those that were edited, then those that came or went."""
    edited = [
        name
        for name, digest in after.items()
        if before.get(name, digest) != digest and UNFILLED not in (digest, before[name])
    ]
    if edited:
        return edited
    one_sided = sorted(before.keys() ^ after.keys())
    smaller, larger = sorted((before, after), key=len)
    if UNFILLED not in smaller.values() or not smaller.keys() <= larger.keys():
        return one_sided
    # What a filled cache or a longer table holds is reached on one side only, and that alone is no
    # change. A new member of a class that both sides have is one, and so is a setting.
    return [name for name in one_sided if "." not in name or name.rpartition(".")[0] in smaller]
