import os

import pytest

from stub.targets.loader.libraries import list_libraries, rendezvous_pointer
from stub.targets.loader.memory import Memory


def flavours(*names):
    return pytest.mark.parametrize("host", names, indirect=True)


def names(host):
    return [os.path.basename(library.name) for library in list_libraries(host).libraries]


@flavours("pie", "fixed-stripped", "by-loader", "i386", "musl", "musl-by-loader", "static")
def test_a_library_is_listed_once_it_is_loaded(host):
    path = host.plugin()
    assert b"plugin.so" not in names(host)
    handle = host.ask(f"open {path}")
    main, libraries = list_libraries(host)
    (plugin,) = (library for library in libraries if library.name == bytes(path))
    own = [region for region in host.regions() if region.path == bytes(path)]
    assert (plugin.link_map, plugin.base) == (handle, own[0].start)
    assert own[0].start < plugin.dynamic < own[-1].end
    assert main and main not in [library.link_map for library in libraries]


@flavours("pie", "by-loader", "i386")
def test_every_namespace_is_listed(host):
    host.ask(f"isolate {host.plugin('isolated.so', '-Wl,--no-as-needed', '-lc')}")
    libraries = list_libraries(host).libraries
    first, second = (lib.namespace for lib in libraries if lib.name.endswith(b"/libc.so.6"))
    assert first != second
    assert [lib.namespace for lib in libraries if b"isolated" in lib.name] == [second]


@flavours("static-stripped", "static-musl")
def test_a_program_without_a_list(host):
    assert list_libraries(host) == (None, [])
    assert rendezvous_pointer(host) is None


@flavours("pie", "fixed-stripped", "i386", "musl", "static-pie-stripped")
def test_the_rendezvous_pointer_leads_to_the_main_link_map(host):
    memory = Memory(host)
    rendezvous = memory.word(rendezvous_pointer(host))
    assert memory.word(rendezvous, 1) == list_libraries(host).main_link_map


def test_the_list_is_empty_before_the_loader_has_run(host):
    host.write_word(rendezvous_pointer(host), 0)
    assert list_libraries(host) == (None, [])


@pytest.mark.parametrize("target", ["itself", "start", "nowhere"])
def test_a_corrupt_list_is_cut_short(host, target):
    main, (first, second, *_) = list_libraries(host)
    following = {"itself": second.link_map, "start": main, "nowhere": 2**64 - 8}[target]
    host.write_word(second.link_map + 3 * 8, following)
    assert list_libraries(host) == (main, [first, second])


def test_an_unreadable_name_hides_only_its_library(host):
    first, *rest = list_libraries(host).libraries
    host.write_word(first.link_map + 8, 1)
    assert list_libraries(host).libraries == rest


def test_a_cycle_of_namespaces_ends(host):
    host.ask(f"isolate {host.plugin()}")
    before = list_libraries(host)
    host.write_word(before.libraries[-1].namespace + 5 * 8, before.libraries[0].namespace)
    assert list_libraries(host) == before
