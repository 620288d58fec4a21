import random
import shutil
from contextlib import suppress

import pytest

from stub.targets import TargetError
from stub.targets.loader.image import DT_GNU_HASH, DT_HASH, dynamic_entries
from stub.targets.loader.libraries import list_libraries
from stub.targets.loader.memory import Memory
from stub.targets.loader.symbols import ExportedSymbols


def load(host, path):
    handle = host.ask(f"open {path}")
    return next(lib for lib in list_libraries(host).libraries if lib.link_map == handle)


@pytest.mark.parametrize("host", ["pie", "i386", "musl"], indirect=True)
@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_symbols_of_a_deleted_library(host, style, tmp_path):
    path = tmp_path / "gone.so"
    shutil.copy(host.plugin("plugin.so", f"-Wl,--hash-style={style}"), path)
    library = load(host, path)
    path.unlink()
    symbols = ExportedSymbols(Memory(host), library.base, library.dynamic)
    address, size = symbols.find("plugin_address")
    assert address == host.ask("symbol plugin_address")
    assert size > 0
    assert symbols.find("absent") is None
    assert symbols.find("__cxa_finalize") is None, "an import is no definition"


@pytest.mark.parametrize(("style", "tag"), [("gnu", DT_GNU_HASH), ("sysv", DT_HASH)])
def test_a_corrupt_table_never_gives_another_symbol(host, style, tag):
    library = load(host, host.plugin("plugin.so", f"-Wl,--hash-style={style}"))
    address = host.ask("symbol plugin_address")
    memory = Memory(host)
    table = dynamic_entries(memory, library.dynamic)[tag]
    rng = random.Random(3)
    for _ in range(60):
        place = table + 4 * rng.randrange(12)
        original = memory.word(place)
        host.write_word(place, rng.choice([0, 1, 5 << 32 | 5, rng.getrandbits(64)]))
        with suppress(TargetError):
            found = ExportedSymbols(memory, library.base, library.dynamic).find("plugin_address")
            assert found is None or found.address == address
        host.write_word(place, original)
