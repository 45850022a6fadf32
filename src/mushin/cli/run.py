"""`mushin run`: run a sweep from a Python file, with Hydra's overrides."""

import ast
import importlib
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from mushin.core.errors import UsageError
from mushin.core.wording import did_you_mean

if TYPE_CHECKING:
    from mushin.workflows.decorator import Sweep

_USAGE = """\
usage: mushin run FILE[:NAME] [KEY=VALUE[,VALUE...] ...] [FLAGS]

Run the @sweep in FILE, or the function NAME in it, over Hydra's overrides:

  mushin run train.py lr=1e-3,1e-2 'seed=range(5)' --workers 2

`mushin run FILE --help` shows its parameters, its config groups and the flags."""
_MAIN_PARAMETERS = ("config_path", "config_name")


def main(argv: Sequence[str]) -> int:
    """Run the sweep, and return 1 if a cell failed."""
    words = [word for word in argv if word not in ("-m", "--multirun")]
    if not words or words[0] in ("-h", "--help"):
        print(_USAGE, file=sys.stdout if words else sys.stderr)
        return 0 if words else 2
    target, *rest = words
    path, name = _split(target)
    from mushin.workflows.command_line import run_command

    module = _imported(path)
    name, sweep = _chosen(module, path, name)
    sweep = sweep.options(**_main_arguments(path, name, module))
    return run_command(sweep, rest, program=f"mushin run {target}")[0]


def _split(target: str) -> tuple[Path, str | None]:
    file, _, name = target.rpartition(":")
    path = Path(file if file and name.isidentifier() else target)
    if path.suffix != ".py" or not path.is_file():
        raise UsageError(
            f"{path} is no Python file. Name that first, as in: mushin run train.py lr=0.1"
        )
    return path.resolve(), name if file and name.isidentifier() else None


def _imported(path: Path) -> ModuleType:
    """Import the file as `python FILE` would find its neighbours, or as part of its package."""
    root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    name = ".".join(path.relative_to(root).with_suffix("").parts)
    sys.path[:0] = [str(root)]
    sys.path.extend(each for each in (str(path.parent), str(Path.cwd())) if each not in sys.path)
    if "." not in path.stem and name.partition(".")[0] not in sys.modules:
        return importlib.import_module(name)
    # No import gives this file, so it travels to workers whole.
    spec = importlib.util.spec_from_file_location(f"{path.stem.replace('.', '_')}_script", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _chosen(module: ModuleType, path: Path, name: str | None) -> tuple[str, "Sweep[..., Any]"]:
    from mushin.workflows.decorator import Sweep, sweep

    members = vars(module)
    sweeps = [key for key, each in members.items() if isinstance(each, Sweep)]
    if name is None:
        own = [key for key in sweeps if members[key].__module__ == module.__name__] or sweeps
        if len(own) != 1:
            has = f"several sweeps, {', '.join(own)}" if own else "no @mushin.sweep function"
            example = own[0] if own else "FUNCTION"
            raise UsageError(f"{path.name} has {has}. Name one: {path.name}:{example}")
        name = own[0]
    if not callable(members.get(name)) or isinstance(members[name], type):
        functions = [key for key, each in members.items() if callable(each)]
        hint = did_you_mean(name, [key for key in functions if key != name])
        raise UsageError(f"{path.name} has no function {name!r}.{hint}")
    return name, sweep(members[name])


def _main_arguments(path: Path, name: str, module: ModuleType) -> dict[str, Any]:
    """What the file passes to `NAME.main(...)`, so both ways to run it use the same configs."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == f"{name}.main":
            given = dict(zip(_MAIN_PARAMETERS, node.args, strict=False))
            given |= {k.arg: k.value for k in node.keywords if k.arg and k.arg in _MAIN_PARAMETERS}
            values = {key: _evaluated(each, path, module) for key, each in given.items()}
            return {key: value for key, value in values.items() if value is not None}
    return {}


def _evaluated(node: ast.expr, path: Path, module: ModuleType) -> Any:
    try:
        return eval(compile(ast.Expression(node), path, "eval"), vars(module))
    except NameError as error:
        raise UsageError(
            f"{path.name} gives main() a config that only its script part knows ({error}). Give "
            "config_path and config_name to @mushin.sweep, or run it with python."
        ) from None
