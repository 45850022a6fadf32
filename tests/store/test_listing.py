import json
import shutil
import time
from pathlib import Path

import pytest

from mushin import multirun, sweep
from mushin.core.errors import UsageError
from mushin.store import listing
from mushin.store.listing import list_sweeps


def task(seed, lr=0.1):
    return 1 / (seed + 1)


def run(folder, seeds=(0, 1), **more):
    sweep(task).run(seed=multirun(list(seeds)), working_dir=folder, **more)


def edit(folder, name, **changes):
    [path] = Path(folder).glob(f"runs/*/{name}.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def paths():
    return [str(each.path) for each in list_sweeps(Path())]


def test_sweeps_are_found_at_any_depth_and_inside_one_another_with_the_newest_first():
    folders = [".", "runs/first", "a/b/c", "a/b/c/inner"]
    for folder in folders:
        run(folder)
    assert paths() == folders[::-1]


def test_links_are_followed_once_and_a_sweep_keeps_its_own_name(tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("scratch")
    run("real")
    run(elsewhere / "far")
    for name, target in {"latest": "real", "up": ".", "self": "self", "disk": elsewhere}.items():
        Path(name).symlink_to(target)
    assert paths() == ["disk/far", "real"]


def test_a_resumed_sweep_is_one_entry_and_another_fixed_value_is_another():
    run("a", tags=["old"], notes="why")
    run("a", range(5), tags=["new"], resume=True)
    run("a", lr=0.2)
    other, resumed = list_sweeps(Path("a"))
    assert (resumed.axes, resumed.completed, resumed.run[:4]) == ({"seed": 5}, 5, "0002")
    assert (resumed.tags, resumed.notes, resumed.shares_folder) == (["old", "new"], "why", True)
    assert other.fixed == {"lr": 0.2}
    assert list_sweeps(Path("a"), tags=("new", "old")) == [resumed]


@pytest.mark.filterwarnings("ignore:.*failed, with NaN")
def test_how_a_run_ended():
    run("finished", [-1, 0], on_error="nan")
    run("partial", [0], lr=multirun([1, 2, 3, 4]), sample=1)
    with pytest.raises(ZeroDivisionError):
        run("stopped", [0, -1, 1])
    found = {str(s.path): (s.state, s.completed, s.failed, s.total) for s in list_sweeps(Path())}
    assert found["finished"] == ("finished", 1, 1, 2)
    assert found["partial"] == ("partial", 1, 0, 4)
    assert found["stopped"][:2] == ("stopped", 1)


def test_a_run_is_killed_only_if_its_process_is_known_to_be_gone(project):
    ended = project.start("-c", "")
    ended.wait()
    run("a")
    edit("a", "provenance", finished=None)
    edit("a", "progress", state="running", updated=time.time() - 3600)

    def state():
        return list_sweeps(Path("a"))[0].state

    assert state() == "running"
    edit("a", "provenance", pid=ended.pid)
    assert state() == "killed"
    edit("a", "provenance", host="another-node")
    assert state() == "running"
    assert list_sweeps(Path("a"))[0].silent_seconds >= 3600


def test_no_plan_or_journal_is_opened_and_no_table_library_imported(project):
    run("outputs/a")
    script = """
        import sys
        from mushin.cli.main import main
        opened = set()
        sys.addaudithook(lambda event, args: event == "open" and opened.add(str(args[0])))
        main(["ls"])
        print(sorted(path.rpartition("/")[2] for path in opened if path.startswith("outputs")))
        print([name for name in ("xarray", "pandas", "scipy", "hydra") if name in sys.modules])
    """
    project.write("spy.py", script)
    *_, opened, imported = project.run("spy.py").stdout.splitlines()
    assert (opened, imported) == ("['progress.json', 'provenance.json']", "[]")


def test_a_sweep_with_damaged_or_lost_files_is_still_listed():
    run("a")
    shutil.copytree("a", "b")
    next(Path("a").glob("runs/*/provenance.json")).write_text('{"task": "ta')
    for path in Path("b").glob("runs/*/pro*.json"):
        path.unlink()
    found = {str(each.path): (each.task, each.state) for each in list_sweeps(Path())}
    assert found == {"a": (None, "finished"), "b": (None, "unknown")}


def test_a_sweep_that_cannot_be_read_is_named_and_the_others_listed():
    run("a")
    run("b")
    [progress] = Path("b").glob("runs/*/progress.json")
    progress.unlink()
    progress.mkdir()
    with pytest.warns(UserWarning, match="b is left out"):
        assert paths() == ["a"]


def test_a_missing_or_vast_root_is_refused(monkeypatch):
    with pytest.raises(UsageError, match="no folder nowhere"):
        list_sweeps(Path("nowhere"))
    monkeypatch.setattr(listing, "MOST_FOLDERS", 3)
    for name in "abcde":
        Path(name).mkdir()
    with pytest.raises(UsageError, match="over 3 folders"):
        paths()
