"""Configs as YAML, with interpolations as they are written and credentials hidden."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig

from mushin.core.files import replacing
from mushin.engine.config.settings import Setting
from mushin.engine.config.trees import for_yaml, tree_of
from mushin.engine.secrets import HIDDEN, Scrubber, is_secret

_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


def as_yaml(tree: Any, scrub: Scrubber) -> str:
    """A tree as YAML that is fit to be shown or written."""
    shown = _hidden(None, for_yaml(tree), scrub)
    return str(yaml.dump(shown, Dumper=_DUMPER, sort_keys=False, allow_unicode=True))


def _hidden(key: object, tree: Any, scrub: Scrubber) -> Any:
    if type(tree) is dict:
        return {name: _hidden(name, each, scrub) for name, each in tree.items()}
    if type(tree) is list:
        return [_hidden(key, each, scrub) for each in tree]
    if is_secret(key, tree) and not (tree.startswith("${") and "," not in tree):
        return HIDDEN
    return scrub(tree) if type(tree) is str else tree


def write_run_configs(
    run_path: Path,
    templates: Sequence[DictConfig],
    choices: Sequence[Mapping[str, Any]],
    late: Sequence[Setting],
    scrub: Scrubber,
) -> None:
    """Keep the configs that a run was composed from, as the files may change after it."""
    path = run_path / "configs.yaml"
    if not path.exists():
        entries = [
            {"groups": dict(chosen), "config": tree_of(config)}
            for config, chosen in zip(templates, choices, strict=True)
        ]
        content = {"format": 1, "set_per_cell": [each.name for each in late], "configs": entries}
        with replacing(path, durable=False) as scratch:
            scratch.write_text(as_yaml(content, scrub), encoding="utf-8")


def write_cell_config(folder: Path, config: DictConfig, scrub: Scrubber) -> None:
    """Write one cell's config."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.yaml").write_text(as_yaml(tree_of(config), scrub), encoding="utf-8")
