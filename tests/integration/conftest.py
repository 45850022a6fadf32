import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

SLURM_CONF = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser={user}
SlurmdUser={user}
SlurmctldPort={controller_port}
SlurmdPort={node_port}
AuthInfo=socket={folder}/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=debug Nodes=ALL Default=YES State=UP
"""


class Slurm:
    """A single-node Slurm without accounting, on loopback."""

    def __init__(self, conf):
        self.conf = conf

    def __call__(self, *command):
        environment = os.environ | {"SLURM_CONF": str(self.conf)}
        return subprocess.run(command, capture_output=True, text=True, env=environment).stdout

    def states(self, name):
        """By id, the state of each job with this name."""
        listing = self("squeue", "-h", "--array", "--states=all", f"--name={name}", "-o", "%i %T")
        rows = (line.split() for line in listing.splitlines())
        return dict(sorted(rows, key=lambda row: (len(row[0]), row[0])))

    def wait_until_idle(self):
        wait_until(lambda: not self("squeue", "-h"), "jobs are left in the queue")


def wait_until(condition, complaint, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, complaint
        time.sleep(0.1)


def program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    assert path, f"No {name}. Install Debian's slurmctld, slurmd, slurm-client and munge."
    return path


def free_ports(count):
    with ExitStack() as sockets:
        servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
        return [sockets.enter_context(server).getsockname()[1] for server in servers]


@pytest.fixture(scope="session")
def slurm_cluster():
    with ExitStack() as cleanup:
        # Not under pytest's folder: munge wants a short path that all may enter.
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        folder.chmod(0o755)
        for name in ("keys", "state", "spool"):
            (folder / name).mkdir(mode=0o700)
        controller_port, node_port = free_ports(2)
        slurm = Slurm(folder / "slurm.conf")
        slurm.conf.write_text(
            SLURM_CONF.format(
                host=socket.gethostname().partition(".")[0],
                user=getpass.getuser(),
                folder=folder,
                controller_port=controller_port,
                node_port=node_port,
            )
        )
        log = cleanup.enter_context((folder / "log").open("w"))

        def start(name, *arguments):
            environment = os.environ | {"SLURM_CONF": str(slurm.conf)}
            daemon = subprocess.Popen(
                [program(name), *arguments], stdout=log, stderr=log, env=environment
            )
            cleanup.callback(daemon.wait)
            cleanup.callback(daemon.terminate)

        key = folder / "keys" / "munge.key"
        subprocess.run([program("mungekey"), "--create", f"--keyfile={key}"], check=True)
        files = [f"--{kind}-file={folder}/keys/{kind}" for kind in ("pid", "seed")]
        start(
            "munged", "--foreground", f"--key-file={key}", f"--socket={folder}/munge.sock", *files
        )
        try:
            wait_until((folder / "munge.sock").exists, "munge did not start", 20)
            start("slurmctld", "-D")
            start("slurmd", "-D")
            wait_until(lambda: slurm("sinfo", "-h", "-o", "%T").strip() == "idle", "no idle node")
        except AssertionError as error:
            pytest.fail(f"{error}:\n{(folder / 'log').read_text()}")
        yield slurm


@pytest.fixture
def slurm(slurm_cluster, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(slurm_cluster.conf))
    yield slurm_cluster
    slurm_cluster("scancel", "--partition=debug")
    slurm_cluster.wait_until_idle()
