"""A throwaway PostgreSQL cluster on a socket of its own, and a relay that can spoil the way."""

import itertools
import os
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

PASSWORD = "hedge-and-ditch-4417"
_SOCKET = ".s.PGSQL.5432"
_numbers = itertools.count()


def binaries():
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    return next((Path(each).resolve().parent for each in reversed(found) if each), None)


class Cluster:
    def __init__(self, folder):
        self.folder, self._data = folder, folder / "data"
        self._user = {"user": "postgres", "cwd": "/"} if os.getuid() == 0 else {}  # Never as root.
        if self._user:
            shutil.chown(folder, "postgres")
        flags = ["-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync", "-A", "trust"]
        initdb = [binaries() / "initdb", *flags, self._data]
        subprocess.run(initdb, check=True, capture_output=True, **self._user)
        rules = "local all postgres trust\nlocal all all scram-sha-256\n"
        (self._data / "pg_hba.conf").write_text(rules)
        self.start()
        self.sql("postgres", f"CREATE ROLE fence LOGIN PASSWORD '{PASSWORD}'")

    def start(self):
        import psycopg

        # The default is one that the store has to override.
        flags = ["-k", self.folder, "-c", "listen_addresses=", "-c", "synchronous_commit=off"]
        command = [binaries() / "postgres", "-D", self._data, *flags]
        self._server = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._user)
        while self._server.poll() is None:
            with suppress(psycopg.OperationalError):
                return self.sql("postgres", "SELECT 1")
            time.sleep(0.03)
        raise RuntimeError("PostgreSQL did not start")

    def stop(self, how=signal.SIGINT):
        self._server.send_signal(how)
        self._server.wait()

    def sql(self, database, sql, schema="public", user="postgres"):
        import psycopg

        where = {"host": str(self.folder), "dbname": database, "options": f"-csearch_path={schema}"}
        with psycopg.connect(**where, user=user, password=PASSWORD, autocommit=True) as db:
            done = db.execute(sql)
            return done.fetchall() if done.description else None

    def new_database(self, template="template1"):
        name = f"d{next(_numbers)}"
        self.sql("postgres", f"CREATE DATABASE {name} OWNER fence TEMPLATE {template}")
        return name

    def url(self, database, through=None):
        return f"postgresql://fence:{PASSWORD}@/{database}?host={(through or self).folder}"


@contextmanager
def open_cluster():
    with tempfile.TemporaryDirectory(prefix="fence-pg-") as folder:
        cluster = Cluster(Path(folder))
        try:
            yield cluster
        finally:
            cluster.stop(signal.SIGQUIT)


class Relay:
    def __init__(self, cluster, folder):
        self.folder, self._to = folder, str(cluster.folder / _SOCKET)
        self.mode = "pass"  # Or `hang`, or `refuse`.
        self.lose = None  # The next commit's `question`, or its `answer`.
        self.is_open, self.carrying = True, set()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(folder / _SOCKET))
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with self._listener:
            while self.is_open:
                if select.select([self._listener], [], [], 0.05)[0]:
                    client = self._listener.accept()[0]
                    self.carrying.add(client)
                    threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        self._carry(client)
        self.carrying.remove(client)

    def _carry(self, client):
        with client, socket.socket(socket.AF_UNIX) as server, suppress(OSError):
            server.connect(self._to)
            while self.is_open and self.mode != "refuse":
                for side in select.select([client, server], [], [], 0.02)[0]:
                    if self.mode == "hang":
                        time.sleep(0.02)
                    elif not (data := side.recv(1 << 20)):
                        return None
                    elif side is client and self.lose and b'"previous": ' in data:
                        return self._lose(data, client, server)
                    else:
                        (server if side is client else client).sendall(data)
        return None

    def _lose(self, commit, client, server):
        """The server never hears that its client has gone, and so keeps the session's lock."""
        what, self.lose = self.lose, None
        if what == "answer":
            server.sendall(commit)
            server.recv(1 << 20)
        client.close()
        while server.recv(1 << 20):
            pass


@contextmanager
def open_relay(cluster):
    with tempfile.TemporaryDirectory(prefix="fence-relay-") as folder:
        relay = Relay(cluster, Path(folder))
        try:
            yield relay
        finally:
            relay.is_open = False
