import ast
import importlib
from pathlib import Path

import pytest


@pytest.mark.parametrize("name", ["mushin", "mushin.benchmark", "mushin.gate"])
def test_programs_get_the_exports_that_type_checkers_see(name):
    package = importlib.import_module(name)
    declared = {
        alias.asname: getattr(importlib.import_module(node.module), alias.name)
        for node in ast.walk(ast.parse(Path(package.__file__).read_text()))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if alias.asname
    }
    assert {export: getattr(package, export) for export in dir(package)} == declared
    assert package.__all__ == sorted(declared)
    assert not hasattr(package, "swep")


@pytest.mark.parametrize("command", ["ls", "show", "diff", "compare", "gate"])
def test_a_command_answers_help_without_heavy_imports(project, command):
    done = project.run("-X", "importtime", "-m", "mushin", command, "--help")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout.startswith(f"usage: mushin {command}")
    assert "mushin.cli.main" in imported
    assert not imported & {"xarray", "pandas", "jax", "hydra"}
