"""Looking at runs, beside `mushin.load`. The MCP tools are timed from a client, over stdio."""

from harness import OURS, Row, measure

AT_MOST_HALF_AS_MUCH_AGAIN = 1 / 1.5


def rows():
    found = measure(OURS, "looking.py", "many", 1000, 5, 5)
    work = "mushin ls, 1,000 sweeps of 100 cells (no plan or journal opened)"
    yield Row(work, found["ls"], "mushin.load of each", found["load"], goal=2)

    found = measure(OURS, "looking.py", "one", 2500, 10)
    load, fresh_load = found.pop("load"), found.pop("fresh load")
    work, peer = "mushin show, 100,000 cells, new process", "mushin.load, new process"
    yield Row(work, found.pop("fresh show"), peer, fresh_load, AT_MOST_HALF_AS_MUCH_AGAIN)
    for name, seconds in found.items():
        work = f"{'mushin' if name.startswith('show') else 'MCP'} {name}, 100,000 cells"
        work += ", 30,000 tests" * (name == "compare")
        yield Row(work, seconds, "mushin.load", load, AT_MOST_HALF_AS_MUCH_AGAIN)
