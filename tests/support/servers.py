"""A real PostgreSQL on a private socket, and a real sshd on loopback. Neither runs as root."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from .programs import TOOLS_DIRECTORY, is_running, wait_until

NOBODY = 65534
UNPRIVILEGED = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}


def create_temp_directory():
    """Creates a temporary directory that a server's account can write to."""
    directory = Path(tempfile.mkdtemp(prefix="ctq-test-"))
    directory.chmod(0o777)
    return directory


def find_descendants(pid):
    pids = []
    for children_file in Path(f"/proc/{pid}/task").glob("*/children"):
        try:
            for child in children_file.read_text().split():
                pids += [int(child), *find_descendants(child)]
        except (FileNotFoundError, ProcessLookupError):
            pass
    return pids


def send_signal(pids, signal_number):
    for pid in pids:
        try:
            os.kill(pid, signal_number)
        except ProcessLookupError:
            pass


class PostgresServer:
    def __init__(self):
        self.directory = create_temp_directory()
        # Copy the programs, because the server's account may have no access to the checkout.
        for subdirectory in ("usr/lib/postgresql", "usr/share/postgresql"):
            shutil.copytree(
                TOOLS_DIRECTORY / subdirectory,
                self.directory / subdirectory,
                ignore=shutil.ignore_patterns("bitcode", "man"),
            )
        self.bin = next(self.directory.glob("usr/lib/postgresql/*/bin"))
        self.url = f"postgresql://ctq@/postgres?host={self.directory}"
        self.process = None
        subprocess.run(
            [self.bin / "initdb", "-D", "data", "-U", "ctq", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"],
            cwd=self.directory,
            check=True,
            stdout=subprocess.DEVNULL,
            **UNPRIVILEGED,
        )
        (self.directory / "data/pg_hba.conf").write_text("local all ctq trust\nlocal all all scram-sha-256\n")
        self.start()

    def start(self, **variables):
        """Starts the server, with `variables` added to its environment."""
        with open(self.directory / "log", "a") as log_file:
            self.process = subprocess.Popen(
                [self.bin / "postgres", "-D", "data", "-k", self.directory, "-c", "listen_addresses="],
                env={**os.environ, **variables},
                cwd=self.directory,
                stderr=log_file,
                **UNPRIVILEGED,
            )
        wait_until(lambda: self.run_sql("select 1", check=False) == "1", 120)

    def stop(self, signal_number=signal.SIGINT):
        """Stops the server. `signal_number` SIGQUIT simulates a crash."""
        self.process.send_signal(signal_number)
        self.process.wait()

    def run_sql(self, sql, check=True):
        result = subprocess.run(["psql", "-XAtq", self.url, "-c", sql], capture_output=True, text=True)
        assert not check or result.returncode == 0, result.stderr
        return result.stdout.strip()

    def close(self):
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self.directory)


class SshServer:
    """An sshd whose only account, "curator", is defined through nss_wrapper. Commands start in `home`."""

    def __init__(self, name, home):
        self.name = name
        self.directory = create_temp_directory()
        self.process = None
        shutil.copy(TOOLS_DIRECTORY / "usr/sbin/sshd", self.directory)
        for key_name, account in (("host", UNPRIVILEGED), ("user", {})):
            subprocess.run(
                ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.directory / key_name], check=True, **account
            )
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        uid, gid = (NOBODY, NOBODY) if UNPRIVILEGED else (os.getuid(), os.getgid())
        (self.directory / "passwd").write_text(f"curator:*:{uid}:{gid}::{home}:/bin/sh\n")
        (self.directory / "group").write_text(f"curator:x:{gid}:\n")
        (self.directory / "known").write_text(f"[127.0.0.1]:{self.port} {(self.directory / 'host.pub').read_text()}")
        (self.directory / "config").write_text(
            f"""
ListenAddress 127.0.0.1:{self.port}
HostKey {self.directory}/host
AuthorizedKeysFile {self.directory}/user.pub
PidFile none
StrictModes no
SetEnv NODE={name}
"""
        )
        self.options = [
            "-F",
            "/dev/null",
            "-p",
            str(self.port),
            "-i",
            f"{self.directory}/user",
            "-o",
            "IdentitiesOnly=yes",
            "-o",
            f"UserKnownHostsFile={self.directory}/known",
        ]
        self.start()

    def start(self):
        nss_environment = {
            "LD_PRELOAD": "libnss_wrapper.so",
            "NSS_WRAPPER_PASSWD": f"{self.directory}/passwd",
            "NSS_WRAPPER_GROUP": f"{self.directory}/group",
        }
        start_count = self.read_log().count("Server listening")
        with open(self.directory / "log", "a") as log_file:
            self.process = subprocess.Popen(
                [self.directory / "sshd", "-D", "-e", "-f", self.directory / "config"],
                env=nss_environment,
                stderr=log_file,
                cwd=self.directory,
                **UNPRIVILEGED,
            )
        wait_until(lambda: self.read_log().count("Server listening") > start_count)

    def read_log(self):
        path = self.directory / "log"
        return path.read_text() if path.exists() else ""

    def restart_with_settings(self, settings):
        self.stop()
        with open(self.directory / "config", "a") as config:
            config.write(settings + "\n")
        self.start()

    def count_logins(self):
        return self.read_log().count("Accepted publickey")

    def find_daemon_pids(self):
        """Returns the pids of the listener and its connection processes, excluding the commands."""

        def is_sshd(pid):
            try:
                return Path(f"/proc/{pid}/comm").read_text() == "sshd\n"
            except (FileNotFoundError, ProcessLookupError):
                return False

        return [self.process.pid, *filter(is_sshd, find_descendants(self.process.pid))]

    def stop(self):
        if self.process.poll() is None:
            daemon_pids = self.find_daemon_pids()
            send_signal(daemon_pids, signal.SIGKILL)
            self.process.wait()
            wait_until(lambda: not any(map(is_running, daemon_pids)))

    def format_config(self, slots=1, heartbeat_timeout="10s"):
        return (
            f'[servers.{self.name}]\nssh = "curator@127.0.0.1"\nssh_options = {self.options}\n'
            f'slots = {slots}\nsilence = "{heartbeat_timeout}"\n'
        )

    def close(self):
        self.stop()
        shutil.rmtree(self.directory)
