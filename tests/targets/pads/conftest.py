import pytest

from tests.targets.pads.cpus import Cpu


@pytest.fixture(scope="session")
def cpus(tmp_path_factory):
    class Started(dict):
        def __missing__(self, name):
            self[name] = Cpu(name, tmp_path_factory.mktemp(name))
            return self[name]

    started = Started()
    yield started
    for cpu in started.values():
        cpu.process.kill()
        cpu.process.communicate()


@pytest.fixture
def cpu(cpus, name):
    return cpus[name]
