"""Replies of a bounded size, which say what was cut from them."""

import itertools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from mushin.analysis.looking.plain_values import plain
from mushin.core.wording import some_of

MOST_CHARACTERS = 40_000
MOST_ITEMS = 1_000

# The items of a list and the characters of a text that stay, at each try to fit.
_CAPS = ((1000, 8000), (200, 4000), (50, 2000), (20, 500), (10, 200), (5, 100), (2, 40))


@dataclass(frozen=True)
class Page:
    """Part of a long list.

    Attributes:
        name: The list's key in the reply.
        total: The length of the whole list.
        items: Gives the items in a slice, so that only those asked for are made.
        offset: The first item asked for.
        limit: How many were asked for.
    """

    name: str
    total: int
    items: Callable[[slice], list[Any]]
    offset: int
    limit: int


Reply = tuple[dict[str, Any], Page | None]


def written(fields: Mapping[str, Any], page: Page | None) -> str:
    """The reply as JSON. `cut` lists what it lacks, and `next_offset` is where a list goes on."""
    cuts: list[str] = [fields["cut"]] if "cut" in fields else []
    room = MOST_CHARACTERS - 2_000  # The rest is for saying what was cut.
    reply = _fitted(fields, room // 2 if page else room, cuts, "")
    if page is not None:
        items = _filled(page, room - len(_json(reply)), cuts)
        end = page.offset + len(items)
        reply |= {page.name: items, "total": page.total}
        if end < page.total:
            reply["next_offset"] = end
            cuts.insert(
                0, f"{page.name}: {len(items):,} of {page.total:,}; go on with offset={end}"
            )
    return _json(reply | ({"cut": some_of(cuts, most=10)} if cuts else {}))


def _json(value: Any) -> str:
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    return text.encode(errors="replace").decode()  # A file's name may not be Unicode.


def _filled(page: Page, room: int, cuts: list[str]) -> list[Any]:
    items: list[Any] = []
    for item in page.items(slice(page.offset, page.offset + min(page.limit, MOST_ITEMS))):
        own: list[str] = []
        fitted = _fitted(item, MOST_CHARACTERS // 3, own, f"{page.name}[{len(items)}]")
        room -= len(_json(fitted)) + 1
        if room < 0:
            break
        items.append(fitted)
        cuts += own
    return items


def _fitted(value: Any, room: int, cuts: list[str], place: str) -> Any:
    for most_items, most_characters in _CAPS:
        own: list[str] = []
        capped = _capped(value, most_items, most_characters, own, place)
        if len(_json(capped)) <= room:
            cuts += own
            return capped
    cuts.append(f"{place or 'reply'}: too large to send")
    return {}


def _capped(value: Any, items: int, characters: int, cuts: list[str], place: str) -> Any:
    def inner(each: Any, key: object) -> Any:
        return _capped(each, items, characters, cuts, f"{place}.{key}".lstrip("."))

    if isinstance(value, Mapping | list | tuple):
        # The keys at the top are the reply's own form, and stay.
        most = max(items, 30) if isinstance(value, Mapping) and "." not in place else items
        if len(value) > most:
            cuts.append(f"{place[:80]}: the first {most:,} of {len(value):,}")
        if isinstance(value, Mapping):
            return {str(k): inner(each, k) for k, each in itertools.islice(value.items(), most)}
        return [inner(each, at) for at, each in enumerate(value[:most])]
    value = plain(value)
    if isinstance(value, str) and len(value) > characters:
        cuts.append(f"{place[:80]}: {characters:,} of {len(value):,} characters")
        return f"{value[: characters // 2]} [cut] {value[-characters // 2 :]}"
    return value
