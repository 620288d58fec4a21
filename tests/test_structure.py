"""The rules of docs/architecture.md that import-linter's contracts cannot state."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter

import grimp

from tests.rig.machine import ROOT

MOST = 20
SOURCES = {path: ast.parse(path.read_text()) for path in sorted((ROOT / "stub").rglob("*.py"))}
LINUX = {path: tree for path, tree in SOURCES.items() if "linux" in path.relative_to(ROOT).parts}


def nodes(tree, kind):
    return [node for node in ast.walk(tree) if isinstance(node, kind)]


def stores(tree):
    return [node for node in nodes(tree, ast.Attribute) if isinstance(node.ctx, ast.Store)]


def is_on_self(store):
    return isinstance(store.value, ast.Name) and store.value.id == "self"


def test_no_module_is_in_an_import_cycle():
    """grimp counts the imports that are under TYPE_CHECKING or inside functions too."""
    graph = grimp.build_graph("stub", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(SOURCES)


def test_no_folder_has_too_many_files():
    folders = {path.parent for path in SOURCES}
    assert [folder for folder in folders if len(list(folder.glob("*.py"))) > MOST] == []


def test_no_class_has_too_many_fields():
    def fields(cls):
        declared = {node.target.id for node in cls.body if isinstance(node, ast.AnnAssign)}
        return declared | {store.attr for store in stores(cls) if is_on_self(store)}

    classes = [cls for tree in SOURCES.values() for cls in nodes(tree, ast.ClassDef)]
    assert {cls.name: len(fields(cls)) for cls in classes if len(fields(cls)) > MOST} == {}


def test_each_field_of_the_linux_core_is_assigned_by_one_module():
    """A constructor may give it a first value, and `begin_image` is the constructor of an image."""
    foreign = {s.attr for tree in LINUX.values() for s in stores(tree) if not is_on_self(s)}
    writers = defaultdict(set)
    for path, tree in LINUX.items():
        for function in nodes(tree, ast.FunctionDef):
            if function.name not in ("__init__", "begin_image"):
                for name in foreign & {store.attr for store in stores(function)}:
                    writers[name].add(path.name)
    assert {name: modules for name, modules in writers.items() if len(modules) > 1} == {}


def test_only_the_tracer_waits_for_statuses():
    def waits(tree):
        names = [n.attr for n in nodes(tree, ast.Attribute) if ast.unparse(n.value) == "os"]
        return any(name.startswith("wait") for name in names)

    assert [path.name for path, tree in LINUX.items() if waits(tree)] == ["tracer.py"]
