"""Time `show` and the MCP tools beside `mushin.load`, and `ls` beside loading every sweep."""

import contextlib
import io
import json
import shutil
import subprocess
import sys
import time
import warnings

import mushin
from mushin import multirun
from mushin.cli.main import main

TOOLS = {
    "list_experiments": {},
    "describe_experiment": {"path": "sweep"},
    "get_metrics": {"path": "sweep", "sort": "accuracy"},
    "get_config": {"path": "sweep"},
    "get_failures": {"path": "sweep"},
    "get_provenance": {"path": "sweep"},
    "read_dataset": {"path": "sweep"},
    "compare": {"path": "sweep", "allow_incomplete": True},
}


def task(method, lr, seed):
    noise = (seed * 7919 + int(lr * 1e5) * 31 + len(method) * seed**2) % 997
    if noise == 0:
        raise ValueError(f"diverged at lr={lr}")
    return {"accuracy": 0.8 + len(method) / 100 + noise / 1e4, "loss": 1 / (1 + noise)}


def make(folder, settings, seeds):
    warnings.simplefilter("ignore")
    return mushin.sweep(task).run(
        method=multirun(["sgd", "adam", "adamw", "lookahead"]),
        lr=multirun([(1 + n) / 1e5 for n in range(settings)]),
        seed=multirun(range(seeds)),
        working_dir=folder,
        on_error="nan",
    )


def least_of_turns(work, turns):
    """Each piece's least time. They take turns, so that other load falls on all alike."""
    best = dict.fromkeys(work, float("inf"))
    for _ in range(turns):
        for name, call in work.items():
            start = time.perf_counter()
            call()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def command(*argv):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main(argv) == 0
    return output.getvalue()


def process(*argv):
    subprocess.run([sys.executable, *argv], check=True, stdout=subprocess.DEVNULL)


def one_sweep(settings, seeds):
    from anyio.from_thread import start_blocking_portal
    from mcp import Client, StdioServerParameters

    make("sweep", settings, seeds)
    server = StdioServerParameters(command=sys.executable, args=["-m", "mushin.mcp", "--root", "."])
    work = {"load": lambda: mushin.load("sweep")}
    every_cell = [["--over", "none", form] for form in ("--json", "--csv")]
    for flags in ([], ["--json"], ["--csv"], *every_cell):
        work[" ".join(["show", *flags])] = lambda flags=flags: command("show", "sweep", *flags)
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(server)) as client,
    ):

        def call(name):
            reply = portal.call(client.call_tool, name, TOOLS[name])
            assert not reply.is_error, reply

        work |= {name: lambda name=name: call(name) for name in TOOLS}
        figures = least_of_turns(work, 7)
    fresh = {
        "fresh load": lambda: process("-c", "import mushin; mushin.load('sweep')"),
        "fresh show": lambda: process("-m", "mushin", "show", "sweep"),
    }
    return figures | least_of_turns(fresh, 5)


def many_sweeps(count, settings, seeds):
    make("outputs/0", settings, seeds)
    for number in range(1, count):
        shutil.copytree("outputs/0", f"outputs/{number}")
    opened = []
    sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
    assert len(json.loads(command("ls", "--json"))) == count
    names = {path.rpartition("/")[2] for path in opened if "outputs/" in path}
    assert names == {"provenance.json", "progress.json"}, names
    load_all = f"import mushin\nfor n in range({count}): mushin.load(f'outputs/{{n}}')"
    return least_of_turns({"ls": lambda: process("-m", "mushin", "ls")}, 3) | least_of_turns(
        {"load": lambda: process("-c", load_all)}, 1
    )


if __name__ == "__main__":
    job = {"one": one_sweep, "many": many_sweeps}[sys.argv[1]]
    print(json.dumps(job(*map(int, sys.argv[2:]))))
