import sys

import pytest

PARTS = """
    def net(width, depth=1, lr=None, dropout=0.0):
        return width * depth

    def wide(width, depth=1, lr=None, dropout=0.0):
        return 10 * width * depth
"""
FILES = {
    "main": """
        defaults: [{model: small}, {method: adam}, {experiment: null}, _self_]
        lr: 0.1
        seed: 0
        data: {name: digits, sizes: [1, 2], tag: "${data.name}-${seed}"}
    """,
    "model/small": "{_target_: parts.net, width: 2, lr: '${lr}'}",
    "model/large": "{_target_: parts.net, width: 8, depth: 2, lr: '${lr}'}",
    "model/deep": "{defaults: [small, _self_], depth: 5}",
    "method/adam": "{name: adam, betas: [0.9, 0.99]}",
    "method/sgd": "{name: sgd, momentum: 0.9}",
    "experiment/quick": "# @package _global_\ndefaults: [{override /model: large}]\nsteps: 1",
    "experiment/long": "# @package _global_\nmodel: {dropout: 0.5}\nsteps: 9",
}


@pytest.fixture
def conf(project, monkeypatch):
    """A tree of YAML files whose targets are in the module `parts`."""
    project.write("parts.py", PARTS)
    for name, text in FILES.items():
        project.write(f"conf/{name}.yaml", text)
    monkeypatch.syspath_prepend(project.folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield {"config_path": project.folder / "conf", "config_name": "main"}
    sys.modules.pop("parts", None)
