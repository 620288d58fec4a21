"""usage: silent_link.py SUBJECT, in a network namespace of its own, whose loopback it cuts."""

import subprocess
import sys
from contextlib import closing

from tests.rig.driver import Driver, never
from tests.rig.processes import Server
from tests.rig.subject import Subject


def set_loopback(state):
    subprocess.run(["ip", "link", "set", "lo", state], check=True)


assert "UP" not in subprocess.check_output(["ip", "link"], text=True), "the namespace is not new"
set_loopback("up")
with closing(Subject(sys.argv[1])) as subject, closing(Server(options=["--multi"])) as server:
    server.wait_until_ready()
    driver = Driver(server.port, non_stop=True).greet()
    driver.attach(subject.pid)
    driver.insert([f"0,{subject.symbols['hot']:x},1{never(subject.symbols['untouched_word'])}"])
    driver.resume()
    set_loopback("down")
    server.expect("will reopen the connection", timeout=90)
    subject.check()
    set_loopback("up")
    assert Driver(server.port).greet()("?").startswith("T")
    print("SURVIVED")
