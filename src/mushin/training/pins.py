"""Pin files: results of tuning, each beside the settings that it holds for."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock

from mushin.core.errors import StoreError, UsageError
from mushin.core.files import replacing
from mushin.core.wording import printable, some_of

PIN_FORMAT = 1

Pin = dict[str, Any]
"""One entry of a pin file: a result, and its `settings`."""

_HEADER = """\
# Written by mushin. A pin is used only where all its settings match.
# You may edit a result. To search again, delete its pin or pass retune=True.
"""


class PinFile:
    """The pins of one `kind` in a file that processes and kinds may share."""

    def __init__(self, path: str | os.PathLike[str], kind: str) -> None:
        self.path = Path(path).expanduser().resolve()
        self._kind = kind

    def pinned(
        self, settings: dict[str, Any], search: Callable[[], Pin], *, retune: bool
    ) -> tuple[Pin, bool]:
        """The pin for `settings`, and whether `search` had to be called for it."""
        pin = self._find(self._read(), settings)
        if pin is not None and not retune:
            return pin, False
        # Held for the whole search: parallel cells wait for one answer, and all use it.
        with self._locked():
            pins = self._read()
            pin = self._find(pins, settings)
            if pin is not None and not retune:
                return pin, False
            if not retune:
                self._warn_of_others(pins, settings)
            found = search() | {"settings": settings}
            others = [each for each in self._read() if _differences(each, settings)]
            self._write([*others, found])
        return found, True

    def damaged(self, cause: str) -> UsageError:
        """The error for a file that cannot be used, and is left as it is."""
        return UsageError(
            printable(
                f"The pin file {self.path} cannot be used: {cause}. Nothing was overwritten. "
                "Repair it, delete it, or give another pin_path."
            )
        )

    def _find(self, pins: list[Pin], settings: dict[str, Any]) -> Pin | None:
        matching = [pin for pin in pins if not _differences(pin, settings)]
        if len({repr(pin.get(self._kind)) for pin in matching}) > 1:
            raise self.damaged(f"it has different values of {self._kind} for the same settings")
        return matching[0] if matching else None

    def _warn_of_others(self, pins: list[Pin], settings: dict[str, Any]) -> None:
        others = [_differences(pin, settings) for pin in pins if self._kind in pin]
        if others:
            warnings.warn(
                printable(
                    f"{self.path} pins {self._kind} for other settings: "
                    f"{some_of(min(others, key=len))}. Searching for these, and keeping both."
                ),
                stacklevel=4,
            )

    def _read(self) -> list[Pin]:
        try:
            with self.path.open("rb") as file:
                content = yaml.load(file, _Loader)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise self.damaged(str(error.strerror)) from error
        except (yaml.YAMLError, ValueError) as error:
            raise self.damaged(" ".join(str(error).split())) from error
        if content is None:
            return []
        if not isinstance(content, dict) or content.keys() != {"format", "pins"}:
            raise self.damaged("it must have the keys 'format' and 'pins', and no others")
        if str(content["format"]) != str(PIN_FORMAT):
            raise self.damaged(
                f"it has format {content['format']!r}, and this mushin reads {PIN_FORMAT}"
            )
        pins = content["pins"] or []
        if not isinstance(pins, list) or not all(map(_is_pin, pins)):
            raise self.damaged("'pins' must be a list, with 'settings' in each entry")
        return pins

    def _write(self, pins: list[Pin]) -> None:
        text = yaml.dump({"format": PIN_FORMAT, "pins": pins}, Dumper=_Dumper, sort_keys=False)
        with self._writing(), replacing(self.path) as scratch:
            scratch.write_text(_HEADER + text, encoding="utf-8")

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with contextlib.ExitStack() as held:
            with self._writing():
                self.path.parent.mkdir(parents=True, exist_ok=True)
                # Some cluster file systems have no locks. The file is still replaced in one step.
                with contextlib.suppress(NotImplementedError):
                    held.enter_context(FileLock(self.path.with_name(f".{self.path.name}.lock")))
            yield

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"Cannot write {self.path}: {error.strerror}. Give another pin_path."
            ) from error


def _differences(pin: Pin, settings: dict[str, Any]) -> list[str]:
    return [
        f"{name} was {pin['settings'].get(name)!r} and is {value!r}"
        for name, value in settings.items()
        if str(pin["settings"].get(name)) != str(value)
    ]


def _is_pin(pin: object) -> bool:
    return isinstance(pin, dict) and isinstance(pin.get("settings"), dict)


class _Loader(yaml.SafeLoader):  # type: ignore[misc]
    """Refuses a repeated key, of which PyYAML would take the last."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise ValueError(f"{key.value!r} is repeated on line {key.start_mark.line + 1}")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):  # type: ignore[misc]
    """Writes a list of numbers as a paragraph, and no references."""

    def represent_sequence(self, tag: str, sequence: Any, flow_style: Any = None) -> Any:
        of_numbers = all(isinstance(each, int | float) for each in sequence)
        return super().represent_sequence(tag, sequence, flow_style=of_numbers)

    def ignore_aliases(self, data: Any) -> bool:
        return True
