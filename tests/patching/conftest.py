import pytest

from tests.rig.machine import PROGRAMS


@pytest.fixture
def fix(build):
    """`fix(START="puts(0)")` builds patient_fix.c with those macros."""

    def fix(*flags, compiler=None, **macros):
        defines = [f"-D{name}={value}" for name, value in macros.items()]
        how = {"compiler": compiler} if compiler else {}
        return build("patient_fix.c", "-shared", "-fPIC", *defines, *flags, **how)

    return fix


@pytest.fixture
def patient(spawn, build):
    """Start patient.c undebugged. `ask(line)` on the result returns its answer."""

    def patient(*flags, prefix=(), **how):
        program = build("patient.c", str(PROGRAMS / "patient_twin.c"), "-rdynamic", *flags, **how)
        child = spawn(*prefix, program)
        child.expect("ready\n")
        child.program = program
        child.ask = lambda line="": child.send(f"{line}\n") or child.expect(r"price .*?\n")[0]
        return child

    return patient


@pytest.fixture
def attach(serve, connect):
    """Attach a new trapline and a new gdb."""
    return lambda child, options=(), **how: connect(
        serve(child.pid, options=["--attach", *options]), child.program, **how
    )
