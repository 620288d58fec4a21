"""scripts/bench: saved results, the chart, and the checks that keep a service's figure honest."""

import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from tests.rig.machine import ROOT

needs_services = pytest.mark.skipif(
    not all(map(shutil.which, ["redis-server", "pgbench", "/usr/bin/go", "wrk"])),
    reason="scripts/setup bench installs the services",
)
REFERENCE = ("--gdbserver", "/usr/bin/gdbserver")


def bench(*arguments):
    return subprocess.run([ROOT / "scripts/bench", *arguments], capture_output=True, text=True)


def result(speed, against="gdbserver", headline="", cell=None, beside=None):
    figures = {"figure": speed, "reference": 1, "speed": speed, "beside": beside}
    return {**figures, "against": against, "headline": headline, "cell": cell, "note": "a note"}


def words_in(chart):
    return [each.text for each in ElementTree.parse(chart).findall("{*}text")]


def test_the_chart_leads_with_services_and_shows_every_loss(tmp_path):
    saved, chart = tmp_path / "saved.json", tmp_path / "chart.svg"
    results = {
        "a-win": result(3),
        "a-loss": result(0.5),
        "a-headline": result(2000, headline="Far ahead"),
        "redis-watch-8": result(0.97, "undebugged", cell=["Redis", "8", False], beside=0.25),
        "redis-watch-256": result(0.96, "undebugged", cell=["Redis", "256", False]),
    }
    saved.write_text(json.dumps(results))
    assert bench("--draw-only", "--save", saved, "--chart", chart).returncode == 0
    wanted = ["Redis", "0.97", "0.25", "0.96", "unable", "Far ahead", "2,000x", "a-loss", "0.50x"]
    assert [word for word in words_in(chart) if word in [*wanted, "a-win"]] == wanted


def test_a_file_that_holds_something_else_is_left_alone(tmp_path):
    other = tmp_path / "other.json"
    other.write_text('{"name": "value"}')
    done = bench("--save", other, "stepi")
    assert (done.returncode, other.read_text()) == (2, '{"name": "value"}')
    assert "does not hold saved results" in done.stderr


@needs_services
def test_a_service_is_measured_and_added_to_the_saved_results(tmp_path):
    saved = tmp_path / "saved.json"
    saved.write_text(json.dumps({"earlier": result(2)}))
    done = bench("--quick", *REFERENCE, "--save", saved, "redis-trace-user")
    assert done.returncode == 0, done.stdout + done.stderr
    results = json.loads(saved.read_text())
    assert list(results) == ["earlier", "redis-trace-user"]
    assert results["redis-trace-user"]["speed"] > 0


@needs_services
def test_a_condition_that_gdb_must_test_itself_fails_the_row(tmp_path):
    gdb = tmp_path / "gdb"
    gdb.write_text('#!/bin/sh\nexec gdb -iex "set remote conditional-breakpoints-packet off" "$@"')
    gdb.chmod(0o755)
    done = bench("--quick", *REFERENCE, "--gdb", gdb, "redis-condition-user")
    assert done.returncode == 1
    assert "the server accepted no packet like Z0" in done.stdout
