"""Ends the subject at a random moment, while every mechanism is at work on it."""

import threading
from contextlib import closing

from tests.rig.driver import Driver, quiet_points, stopping_points

WAYS = ("kill", "exit", "exec")


def end_at_random(server, subject, way, random):
    points = random.choice([quiet_points, stopping_points])(subject.symbols)
    end = subject.process.kill if way == "kill" else lambda: subject.send(f"{way}\n")
    with closing(Driver(server.port, *(random.random() < 0.5 for _ in range(3)))) as driver:
        driver.greet().attach(subject.pid)
        driver.insert(points)
        if random.random() < 0.3:
            driver.start_tracing(subject.symbols)
        timer = threading.Timer(0.1 * random.random(), end)
        timer.start()
        stop = driver.keep_going(random)
        timer.join()
        assert not stop.startswith("W01"), subject.finish()
        if way == "exec":
            assert "exec:" in stop, stop
            driver.detach()
            subject.await_start()
            subject.check()
        else:
            assert stop == f"{'X09' if way == 'kill' else 'W2a'};process:{subject.pid:x}", stop
            driver.detach()
            assert "HARMED" not in subject.finish()
