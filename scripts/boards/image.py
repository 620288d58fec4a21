"""Build the Dockerfile, and debug programs in containers with the image.

It uses docker or podman if one of them can run a container. If not, buildah builds
the image, and it runs in namespaces under a seccomp filter, which needs root. The
base image is made from Debian's packages. Other arguments go to pytest.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from common.checkout import ROOT, CannotRun, set_up
from common.namespaces import is_isolated, restart_isolated

from .base_image import base_archive
from .board import Board, Design
from .cpus import Cpu, board_named, host_cpu
from .parts import copy_tree, run
from .testing import run_pytest

CHECKS = "tests/image/checks.py"
BASE, IMAGE = (f"localhost/trapline-test-{name}-{os.getpid()}" for name in ("base", "image"))
BUILD = ("--build-arg", f"BASE={BASE}", "--tag", IMAGE)
# podman gives up if HOME or TMPDIR is missing, as the host's are on a board. A layer for each
# line of the Dockerfile is slow there, and of no use.
BOARD_ENVIRONMENT = ("PATH=/usr/bin:/usr/sbin", "HOME=/tmp", "BUILDAH_LAYERS=false")


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("--engine", choices=("docker", "podman", "namespaces"), help="default: the first that runs")
    add("--board", choices=["aarch64"], help="use podman on this emulated board")
    return parser.parse_known_args()


@contextmanager
def base_imported(engine: list[str], archive: Path) -> Iterator[None]:
    """An engine that can run no container fails here, before the long build."""
    run(*engine, "import", archive, BASE)
    try:
        run(*engine, "run", "--rm", "--network=none", BASE, "sh", "-c", ":")
        yield
    finally:
        subprocess.run([*engine, "rmi", "--force", IMAGE, BASE], capture_output=True)


def working_engine(cpu: Cpu) -> str:
    for engine in filter(shutil.which, ("docker", "podman")):
        with suppress(CannotRun), base_imported([engine], base_archive(cpu)):
            return engine
    return "namespaces"


@contextmanager
def with_engine(engine: list[str], archive: Path, context: Path) -> Iterator[dict[str, str]]:
    print("importing the base image", file=sys.stderr)
    with base_imported(engine, archive):
        print("building the image", file=sys.stderr)
        run(*engine, "build", "--network=none", *BUILD, context)
        yield {"TRAPLINE_TEST_ENGINE": engine[-1], "TRAPLINE_TEST_IMAGE": IMAGE}


@contextmanager
def on_a_board(design: Design) -> Iterator[dict[str, str]]:
    with closing(Board(design)) as board:
        context = board.share / "context"
        copy_tree(ROOT / "stub", context / "stub")
        for name in ("Dockerfile", ".dockerignore", "pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(ROOT / name, context)
        archive = Path(shutil.copy(base_archive(design.cpu), board.share))
        there = [*board.there, "/usr/bin/env", "-i", *BOARD_ENVIRONMENT]
        with with_engine([*there, "podman"], archive, context) as environment:
            environment["TRAPLINE_TEST_THERE"] = shlex.join(there)
            yield board.test_environment() | environment


@contextmanager
def in_namespaces() -> Iterator[dict[str, str]]:
    with tempfile.TemporaryDirectory(prefix="trapline-image-") as work:
        storage = ("--root", f"{work}/storage", "--runroot", f"{work}/run", "--storage-driver=vfs")
        buildah = ("buildah", *storage)
        base = run(*buildah, "from", "scratch").strip()
        run(*buildah, "add", base, base_archive(host_cpu()), "/")
        run(*buildah, "commit", base, BASE)
        run(*buildah, "build", "--isolation=chroot", "--pull-never", *BUILD, ROOT)
        image = json.loads(run(*buildah, "inspect", "--type=image", IMAGE))
        root = run(*buildah, "mount", run(*buildah, "from", "--pull-never", IMAGE).strip())
        yield {
            "TRAPLINE_TEST_IMAGE": root.strip(),
            "TRAPLINE_TEST_ENTRYPOINT": shlex.join(image["OCIv1"]["config"]["Entrypoint"]),
        }


def main() -> int:
    args, for_pytest = parse_arguments()
    cpu = board_named(args.board) if args.board else host_cpu()
    design = Design(cpu, cores=1, megabytes=4096, packages=("podman", "crun"))
    if not is_isolated():
        set_up("image")
        base_archive(cpu)
        if args.board:
            set_up("boards")
            design.fetch()
        elif (engine := args.engine or working_engine(cpu)) != "namespaces":
            with with_engine([engine], base_archive(cpu), ROOT) as environment:
                return run_pytest(environment, CHECKS, *for_pytest)
        elif os.geteuid():
            raise CannotRun("without docker or podman this needs root")
        restart_isolated()
    with on_a_board(design) if args.board else in_namespaces() as environment:
        return run_pytest(environment, CHECKS, *for_pytest)
