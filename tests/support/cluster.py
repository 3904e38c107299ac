"""A single-node Slurm in a network namespace of its own, which has only a loopback device."""

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from support.control import unavailable, wait_until

PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "mungekey", "unshare", "nsenter", "ip")
CLIENTS = ("sbatch", "squeue", "scancel", "scontrol", "sinfo")
CONFIGURATION = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={home}/munge.sock,cred_expire=10
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
MailProg=/bin/true
MessageTimeout=3
KillWait=2
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 Sockets=1 CoresPerSocket=8 ThreadsPerCore=2 RealMemory=64000
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=main Nodes=ALL Default=YES DefMemPerCPU=100
PartitionName=day Nodes=ALL MaxTime=24:00:00
PartitionName=urgent Nodes=ALL PriorityTier=2 DefMemPerCPU=100
"""
# A client enters the namespace. Tests count its calls, and stage faults just before and after it.
CLIENT = """\
#!/bin/sh
export SLURM_CONF={home}/slurm.conf
folder=${{TOY_DIR:-{home}}}
hook() {{ if [ -f "$folder/$1" ]; then mv "$folder/$1" "$folder/hook"; . "$folder/hook"; fi; }}
echo {name} >> "$folder/calls"
hook before_{name}
{enter} {program} "$@"
status=$?
hook after_{name}
exit $status
"""


class Cluster:
    def __init__(self):
        if missing := [name for name in PROGRAMS if not shutil.which(name, path=PATH)]:
            unavailable(f"needs slurm-wlm, munge and iproute2; {missing[0]} is missing")
        if subprocess.run(["unshare", "-n", "-u", "true"], capture_output=True).returncode:
            unavailable("needs root, to give Slurm a private network")
        self.home = Path(tempfile.mkdtemp(prefix="slurm"))  # short, for the socket's sake
        self.home.chmod(0o755)
        self.bin = self.home / "bin"
        self._env = {"PATH": PATH, "SLURM_CONF": str(self.home / "slurm.conf")}
        self._enter = []
        self._daemons = {}

    def start(self):
        home = self.home
        for name in ("state", "spool", "bin"):
            (home / name).mkdir()
        (home / "slurm.conf").write_text(CONFIGURATION.format(home=home))
        network = "hostname localhost && ip link set lo up && ip addr add 127.0.0.2/8 dev lo"
        hold = f"{network} && touch {home}/ready && exec sleep 3600"
        self._launch("unshare", "-n", "-u", "sh", "-c", hold)
        wait_until((home / "ready").exists, 10)
        self._enter = ["nsenter", "-t", str(self._daemons["unshare"].pid), "-n", "-u"]
        for name in CLIENTS:
            program, enter = shutil.which(name, path=PATH), shlex.join(self._enter)
            script = CLIENT.format(home=home, name=name, program=program, enter=enter)
            (self.bin / name).write_text(script)
            (self.bin / name).chmod(0o755)

        subprocess.run(["mungekey", "-c", "-k", home / "munge.key"], env=self._env, check=True)
        files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        self._launch("munged", "-F", *(f"--{key}={home}/munge.{end}" for key, end in files.items()))
        wait_until((home / "munge.sock").exists, 10)
        self._launch("slurmctld", "-D")
        self._launch("slurmd", "-D")
        wait_until(lambda: self.call("sinfo", "-h", "-o", "%T", check=False) == "idle", 30)

    def call(self, client, *arguments, check=True):
        command = [self.bin / client, *arguments]
        done = subprocess.run(command, env=self._env, cwd=self.home, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def job_state(self, job):
        return self.call("squeue", "-h", "-t", "all", "-j", job, "-o", "%T")

    def alive(self):
        return self.call("squeue", "-h", "-o", "%i").split()

    def submit_other_job(self):
        """A job of the same user's that is no part of any study."""
        name = "--job-name=studyctl-|other"
        return self.call("sbatch", "--parsable", "--hold", name, "--wrap=true")

    def preempt_all(self):
        """Take the node for an instant, with a job of a higher partition."""
        self.call(
            "sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true"
        )

    def signal_controller(self, number):
        self._daemons["slurmctld"].send_signal(number)

    def stop_controller(self):
        self._stop("slurmctld")

    def start_controller(self, *, forget):
        if forget:
            for saved in (self.home / "state").glob("job_state*"):
                saved.unlink()
        self._launch("slurmctld", "-D")
        wait_until(lambda: self.call("sinfo", "-h", "-o", "%T", check=False), 30)

    def close(self):
        try:
            if "slurmctld" in self._daemons:
                self.signal_controller(signal.SIGCONT)
                self.call("scancel", "--me", check=False)
                wait_until(lambda: not self.alive(), 20)
        finally:
            for name in reversed(list(self._daemons)):
                self._stop(name)
            shutil.rmtree(self.home)

    def _launch(self, name, *arguments):
        with (self.home / f"{name}.log").open("a") as log:
            command = [*self._enter, name, *arguments]
            self._daemons[name] = subprocess.Popen(command, env=self._env, stdout=log, stderr=log)

    def _stop(self, name):
        daemon = self._daemons.pop(name)
        daemon.terminate()
        try:
            daemon.wait(10)
        except subprocess.TimeoutExpired:
            daemon.kill()
            daemon.wait()


def use_slurm(project, cluster, *, changes=None, **settings):
    """Point a project at the cluster, and commit it."""
    project.env["PATH"] = f"{cluster.bin}:{os.environ['PATH']}"
    slurm = {"poll": "0.2s", "grace": "0s", "launcher": "python", "profiles_per_job": 1} | settings
    execution = {"executor": "slurm", "checkpoint_every": "0s", "slurm": slurm}
    project.write(execution=execution, **(changes or {}))
    project.commit()


def jobs_of(project):
    return [event["job"] for event in project.ledger("submitted")]
