import os
import signal
import subprocess
import sys
import textwrap
import time

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

# A shell ignores Ctrl-C for what it starts in the background, and our scripts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["MPLBACKEND"] = "agg"


@pytest.fixture(autouse=True)
def scratch_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_notebook():
    def run(notebook, **settings):
        import nbclient
        from jupyter_client import AsyncKernelManager

        # Over files, as another process may take a port between its choice and its use.
        kernel = AsyncKernelManager(transport="ipc", ip="kernel")
        client = nbclient.NotebookClient(notebook, kernel, startup_timeout=300, **settings)
        client.execute(cleanup_kc=True)

    return run


class Project:
    """A user's project in the test's folder, whose scripts run in processes of their own."""

    def __init__(self, folder):
        self.folder = folder
        self.started = []

    def write(self, name, source):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(source))

    def edit(self, name, old, new):
        source = (self.folder / name).read_text()
        assert old in source
        (self.folder / name).write_text(source.replace(old, new))

    def start(self, *arguments, **settings):
        settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | settings
        # Without -B, a file edited within a second of its import would be read from its old cache.
        command = [sys.executable, "-B", *map(str, arguments)]
        process = subprocess.Popen(
            command, cwd=self.folder, text=True, start_new_session=True, **settings
        )
        self.started.append(process)
        return process

    def run(self, *arguments, code=0, **settings):
        process = self.start(*arguments, **settings)
        stdout, stderr = process.communicate(timeout=300)
        assert process.returncode == code, stderr
        return subprocess.CompletedProcess(arguments, code, stdout, stderr)

    @staticmethod
    def wait_until(condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "the condition never held"
            time.sleep(0.02)


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    for process in project.started:
        if process.poll() is None:
            process.kill()
        process.wait()
