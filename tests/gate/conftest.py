import io
import json
import subprocess
import textwrap
from pathlib import Path

import pytest

from mushin.cli.main import main

NOISY = """
import os, random

def bench_a(seed, *, n_seeds=5):
    with open(os.environ.get("CALLS", os.devnull), "a") as calls:
        print(seed, file=calls)
    noise = random.Random(seed).gauss(0, 0.01)
    drop = float(os.environ.get("DROP", 0))
    return [
        {"step": step, "accuracy": 0.9 + noise - drop, "min:loss": 1 / step - noise + drop}
        for step in (1, 2)
    ]
"""


class Project:
    """A scratch project, driven through the command line."""

    baseline = Path(".pybench/baselines.jsonl")

    def __init__(self, capfd, monkeypatch):
        self._capfd, self._monkeypatch = capfd, monkeypatch
        self.setenv = monkeypatch.setenv

    def write(self, source, name="benchmarks/bench.py"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(textwrap.dedent(source), encoding="utf-8")

    def write_noisy(self, n_seeds=5, name="bench_a"):
        source = NOISY.replace("n_seeds=5", f"n_seeds={n_seeds}").replace("bench_a", name)
        self.write(source, f"benchmarks/{name}.py")

    def gate(self, *arguments, code=0, typed=""):
        """Run `mushin gate`, check its exit code, and return all that it printed."""
        self._monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        self._capfd.readouterr()
        returned = main(["gate", *arguments])
        self.out, self.err = self._capfd.readouterr()
        assert returned == code, self.out + self.err
        return self.out + self.err

    def stored(self):
        lines = map(json.loads, self.baseline.read_text().splitlines())
        return {line["bench"]: line for line in lines}

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self):
        self.git("init", "-q")
        self.git("add", "--all")
        self.git("commit", "-qm", "Change")
        return self.git("rev-parse", "--short", "HEAD")


@pytest.fixture
def project(capfd, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    return Project(capfd, monkeypatch)
