"""A program stops after its link has gone silent. Run it in a network namespace of its own."""

import subprocess
from contextlib import closing

from tests.rig.processes import Server
from tests.rig.protocol import RawClient

assert "UP" not in subprocess.check_output(["ip", "link"], text=True), "the namespace is not new"
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
script = "trap 'echo HANDLED' USR1; echo READY; read line; kill -USR1 $$"
with closing(Server("/bin/sh", "-c", script)) as server:
    server.wait_until_ready()
    client = RawClient(server.port)
    client("?")
    client.send("c")
    server.expect("READY")
    subprocess.run(["ip", "link", "set", "lo", "down"], check=True)
    server.send("\n")
    server.expect("HANDLED.*Child exited with status 0", timeout=90)
    print("SURVIVED")
