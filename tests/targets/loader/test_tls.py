import pytest

from stub.targets import TargetError
from stub.targets.loader import tls
from stub.targets.loader.libraries import list_libraries
from stub.targets.loader.tls import tls_address

GLIBC = ("pie", "fixed-stripped", "by-loader", "i386")
MUSL = ("musl", "musl-by-loader")
STATIC = ("static", "static-stripped", "static-pie", "static-i386", "static-musl")


def flavours(*names):
    return pytest.mark.parametrize("host", names, indirect=True)


@flavours(*GLIBC, *MUSL, *STATIC)
def test_the_main_programs_variable_in_each_thread(host):
    for link_map in (0, list_libraries(host).main_link_map or 0):
        for who in ("", "other"):
            address = tls_address(host.thread(who), link_map, 0)
            assert address == host.ask(f"{who} local")
            assert tls_address(host.thread(who), link_map, 12) == address + 12


@flavours(*GLIBC, *MUSL)
def test_variables_of_libraries_loaded_later(host):
    for name in ("first.so", "second.so"):
        link_map = host.ask(f"open {host.plugin(name)}")
        for who in ("", "other"):
            expected = host.ask(f"{who} call plugin_address")
            assert tls_address(host.thread(who), link_map, 0) == expected


@flavours("pie", "i386")
def test_a_library_in_another_namespace(host):
    link_map = host.ask(f"isolate {host.plugin()}")
    expected = host.ask("other call plugin_address")
    assert tls_address(host.thread("other"), link_map, 0) == expected


@flavours("pie", "i386")
def test_a_static_block_is_found_though_the_vector_is_old(host):
    link_map = host.ask(f"open {host.plugin('static.so', '-ftls-model=initial-exec')}")
    found = tls_address(host.thread("other"), link_map, 0)
    assert found == host.ask("other call plugin_address")


@flavours("pie", "i386")
def test_a_block_that_is_not_allocated_yet(host):
    link_map = host.ask(f"open {host.plugin()}")
    with pytest.raises(TargetError, match="not yet allocated"):
        tls_address(host.thread("other"), link_map, 0)


@flavours("pie", "i386")
def test_the_block_of_an_unloaded_library_is_not_given_to_its_successor(host):
    host.ask(f"open {host.plugin('first.so')}")
    host.ask("other call plugin_address")
    host.ask("close")
    link_map = host.ask(f"open {host.plugin('second.so')}")
    with pytest.raises(TargetError, match="not yet allocated"):
        tls_address(host.thread("other"), link_map, 0)
    expected = host.ask("other call plugin_address")
    assert tls_address(host.thread("other"), link_map, 0) == expected


def test_more_modules_than_the_loaders_first_list_holds(host, tmp_path):
    for number in range(80):
        (tmp_path / f"{number}.so").write_bytes(host.plugin().read_bytes())
        link_map = host.ask(f"open {tmp_path}/{number}.so")
    expected = host.ask("call plugin_address")
    assert tls_address(host.thread(), link_map, 0) == expected


@flavours("pie", "by-loader", "i386")
def test_a_glibc_without_descriptors(host, monkeypatch):
    monkeypatch.setattr(tls, "describe_glibc", lambda process, files: None)
    link_map = host.ask(f"open {host.plugin()}")
    expected = host.ask("call plugin_address")
    assert tls_address(host.thread(), link_map, 0) == expected
    with pytest.raises(TargetError, match="not yet allocated"):
        tls_address(host.thread("other"), link_map, 0)


@flavours("pie", "musl")
def test_requests_that_have_no_answer(host):
    thread = host.thread()
    loader = next(lib for lib in list_libraries(host).libraries if b"/ld-" in lib.name)
    with pytest.raises(TargetError, match="no thread-local storage"):
        tls_address(thread, loader.link_map, 0)
    with pytest.raises(TargetError, match="link map at 0x1234"):
        tls_address(thread, 0x1234, 0)
    thread.thread_pointer = lambda: 0
    with pytest.raises(TargetError, match="not set up"):
        tls_address(thread, 0, 0)
