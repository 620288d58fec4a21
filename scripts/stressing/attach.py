"""Attach and detach, over and over, while the program breeds and counts its signals."""

from tests.rig.driver import Driver, stopping_points
from tests.rig.subject import SOURCE, Subject

from .run import Gauge, Run, read_output

_GROWTH_ALLOWED = 2.0  # MB, from the end of the first quarter, by when all modules are loaded


def stress(run: Run) -> str:
    subject, server = run.own(Subject(run.build(*SOURCE))), run.serve()
    gauge, readings = Gauge(server), []
    for random in run.rounds():
        driver = Driver(server.port, *(random.random() < 0.5 for _ in range(3)))
        driver.greet().attach(subject.pid)
        if len(readings) < 3 or random.random() < 0.5:
            driver.insert(stopping_points(subject.symbols))
            if len(readings) < 3 or random.random() < 0.3:
                driver.start_tracing(subject.symbols)
            assert not driver.keep_going(random, stops=random.randrange(1, 40))
        driver.detach()
        readings.append((gauge.descriptors(), gauge.megabytes()))
        driver.close()
        read_output(server)
        assert "changed earlier" not in server.output, "a thread's write was blamed on others"
        if random.random() < 0.2:
            subject.check()
    signals = subject.check()
    (files, memory), (last_files, last_memory) = readings[len(readings) // 4], readings[-1]
    figures = f"descriptors {files} to {last_files}, memory {memory:.1f} to {last_memory:.1f} MB"
    assert last_files <= files and last_memory <= memory + _GROWTH_ALLOWED, figures
    return f"{run.count} cycles; {signals} signals, all in order; {figures}"
