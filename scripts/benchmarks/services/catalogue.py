"""The services: how each is started and loaded, and where points go in it."""

import os
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..processes import Failed, output_of
from ..rig import PROGRAMS, Rig
from .users import as_anyone_but_root, as_user, make_home

HOST, PORT = "127.0.0.1", "7000"  # in the private network namespace
# Each service is made to keep this in its heap, which gives it pages that nothing writes to.
QUIET = "quiet..." * 8192
WRK = ("wrk", "-t1", "-c50", "-d1h", f"http://{HOST}:{PORT}/bench")
POSTGRES_CLIENT = ("-h", HOST, "-p", PORT, "-U", "bench")
SET_FOR_EVER = ("-t", "set", "-r", "10000", "-n", "2000000000")


@dataclass(frozen=True)
class Service:
    name: str
    title: str
    command: Callable[[Rig], list[str]]  # builds what it needs first
    ready: str  # the pattern of the line that says so
    load: tuple[str, ...]  # runs until it is stopped
    cold: str  # the pattern of functions that the load never reaches
    hot: str  # a function that each request calls several times
    per_request: str
    fill: tuple[str, ...] = ()  # a command that gives it its data
    find_worker: tuple[str, ...] = ()  # prints the process to debug, if that is not the first
    as_user: Callable[[], tuple[str, ...]] = as_user
    runs_as_root: bool = True
    # On a CPU of its own, a load that cannot keep the service busy would hide some of the cost.
    shares_cpu_with_load: bool = False
    warm_up: float = 0.3  # seconds of load before it is at full speed


def redis(rig: Rig) -> list[str]:
    return ["redis-server", "--bind", HOST, "--port", PORT, "--save", "", "--dir", str(rig.work)]


def postgres(rig: Rig) -> list[str]:
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))
    if not versions:
        raise Failed("PostgreSQL is not installed")
    program, data = versions[-1], rig.work / "postgres"
    if not data.exists():
        make_home(data)
        options = ["--no-sync", "--no-locale", "--auth=trust", "--username=bench"]
        output_of([*as_anyone_but_root(), str(program.with_name("initdb")), *options, str(data)])
    settings = {
        "listen_addresses": HOST,
        "port": PORT,
        "unix_socket_directories": "",
        "dynamic_shared_memory_type": "mmap",  # so that a killed run leaves nothing in /dev/shm
        "fsync": "off",
        "autovacuum": "off",
        "bench.quiet": QUIET,
    }
    return [str(program), "-D", str(data), *(f"--{k}={v}" for k, v in settings.items())]


def go(rig: Rig) -> list[str]:
    program = rig.work / "http-go"
    if not program.exists():
        command = ["/usr/bin/go", "build", "-o", program, PROGRAMS / "http.go"]
        subprocess.run(command, check=True, env={**os.environ, "CGO_ENABLED": "0"})
    return [str(program), PORT, QUIET]


def node(rig: Rig) -> list[str]:
    # An ordinary user may be unable to read the checkout.
    return ["/usr/bin/node", shutil.copy(PROGRAMS / "http.js", rig.work), PORT, QUIET]


REDIS = Service(
    "redis",
    "Redis",
    redis,
    ready=".*Ready to accept connections",
    fill=("redis-cli", "-h", HOST, "-p", PORT, "set", "quiet", QUIET),
    load=("redis-benchmark", "-h", HOST, "-p", PORT, "-q", *SET_FOR_EVER),
    cold=r"[hxz][a-z]+Command",
    hot="zmalloc",
    per_request="processCommand",
    shares_cpu_with_load=True,
)
POSTGRES = Service(
    "postgres",
    "PostgreSQL",
    postgres,
    ready=".*ready to accept connections",
    fill=("pgbench", *POSTGRES_CLIENT, "--initialize", "--quiet", "postgres"),
    load=("pgbench", *POSTGRES_CLIENT, "--select-only", "--no-vacuum", "--time=3600", "postgres"),
    find_worker=(
        *("psql", *POSTGRES_CLIENT, "-XAt", "postgres", "-c"),
        "select pid from pg_stat_activity where application_name = 'pgbench'",
    ),
    cold=r"(box|cash|circle|inet|jsonb|poly)_\w+",
    hot="palloc",
    per_request="PortalRun",
    as_user=as_anyone_but_root,
    runs_as_root=False,
    shares_cpu_with_load=True,
)
GO = Service(
    "go",
    "Go",
    go,
    ready="started",
    load=WRK,
    cold=r"(crypto/(tls|x509)|compress/flate|math/big)\.[\w.()*]+",
    hot="runtime.mallocgc",
    per_request="main.answer",
)
NODE = Service(
    "node",
    "node",
    node,
    ready="started",
    load=WRK,
    cold=r"napi_\w+",
    hot="malloc",
    per_request="uv_try_write",
    warm_up=1.5,  # for its compiler
)
SERVICES = (REDIS, POSTGRES, GO, NODE)
