"""The target description. gdb fetches it 4 KiB at a time, so default values are left out."""

import re
from functools import cache
from itertools import groupby
from xml.etree.ElementTree import Element, SubElement, tostring

from stub.targets.arch import Architecture
from stub.targets.arch.registers import Feature, FlagsType, Register, UnionType, VectorType


@cache
def describe(arch: Architecture, with_registers: bool) -> bytes:
    """`target.xml`. Without registers, it is a fixed string that a gdb without XML can match."""
    target = Element("target")
    SubElement(target, "architecture").text = arch.gdb_name
    SubElement(target, "osabi").text = "GNU/Linux"
    if with_registers:
        # Join the parts of a feature that is split because gdb assumes only its first registers.
        for name, parts in groupby(arch.register_file.features, lambda feature: feature.name):
            target.append(_feature(name, list(parts)))
    text = tostring(target, encoding="unicode").replace(" />", "/>")
    # `tsave` copies it into a trace file, where gdb reads no line of 1,000 bytes.
    return re.sub(r"(.{900}[^>]*>)", "\\1\n", text).encode()


def _feature(name: str, parts: list[Feature]) -> Element:
    element = Element("feature", name=name)
    element.extend([_type(declared) for part in parts for declared in part.types])
    element.extend([_register(register) for part in parts for register in part.registers])
    return element


def _type(declared: VectorType | UnionType | FlagsType) -> Element:
    match declared:
        case VectorType():
            count = str(declared.length)
            element = Element("vector", id=declared.id, type=declared.element, count=count)
        case UnionType():
            element = Element("union", id=declared.id)
            for name, type_id in declared.fields:
                SubElement(element, "field", name=name, type=type_id)
        case FlagsType():
            element = Element("flags", id=declared.id, size=str(declared.size))
            for name, bit in declared.bits:
                SubElement(element, "field", name=name, start=str(bit), end=str(bit))
    return element


def _register(register: Register) -> Element:
    element = Element("reg", name=register.name, bitsize=str(8 * register.size))
    if register.type != "int":
        element.set("type", register.type)
    if register.group:
        element.set("group", register.group)
    return element
