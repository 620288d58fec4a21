"""Traps and jumps in the program's code, and the bytes that they replace."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from stub.targets import TargetError
from stub.targets.linux.kernel.procfs import Memory
from stub.targets.spans import PAGE

_LONGEST = 8
# A copy of our code is known by so many bytes after it. At another address they must vary so much.
_CONTEXT, _VARIETY, _LEAST_CONTEXT = 12, 5, 3
_REMEMBERED = 4096
# At most so many bytes are read, and so many are searched, for copies at other addresses.
_MOST_READ, _MOST_SEARCHED = 1 << 26, 1 << 30


class Planted(NamedTuple):
    code: bytes
    original: bytes
    following: bytes


class Traps:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self.planted: dict[int, Planted] = {}
        self._addresses: list[int] = []
        # A thread may have hit one of these, or forked, just before it was lifted.
        self._lifted: dict[int, Planted] = {}
        # The program may have copied any of these while it was planted.
        self._past: dict[tuple[int, Planted], None] = {}

    def plant(self, address: int, code: bytes) -> None:
        own = self.read(address, len(code) + _CONTEXT)
        self._memory.write(address, code)
        self._note(address, Planted(code, own[: len(code)], own[len(code) :]))

    def _note(self, address: int, planted: Planted) -> None:
        self.planted[address] = planted
        insort(self._addresses, address)

    def lift(self, address: int) -> None:
        planted = self.planted[address]
        # If the program has overwritten our code, the bytes that we saved are out of date.
        if self._is_there(address, planted):
            self._memory.write(address, planted.original)
        self._note_lifted(address)

    def lift_by_pages(self) -> None:
        """Lift what can be with one write for each page, which is quicker if there are hundreds."""
        for _, group in groupby(self._addresses[:], key=lambda address: address // PAGE):
            addresses = list(group)
            start, end = addresses[0], addresses[-1] + len(self.planted[addresses[-1]].code)
            data = bytearray(before := self._memory.read(start, end - start))
            for address in addresses:
                code, original, _ = self.planted[address]
                if data.startswith(code, address - start):
                    data[address - start : address - start + len(code)] = original
            with suppress(TargetError):
                if data != before:
                    self._memory.write(start, bytes(data))
                for address in addresses if len(data) == end - start else ():
                    self._note_lifted(address)

    def _note_lifted(self, address: int) -> None:
        planted = self._lifted[address] = self.planted.pop(address)
        del self._addresses[bisect_left(self._addresses, address)]
        self._past[address, planted] = None
        if len(self._past) > _REMEMBERED + len(self._lifted):
            del self._past[next(iter(self._past))]

    def cover(self, address: int, trap: bytes) -> None:
        """Make what is planted begin with a trap. It must not be read until `uncover`."""
        if self.planted[address].code != trap:
            self._memory.write(address, trap)

    def uncover(self, address: int) -> None:
        self._memory.write(address, self.planted[address].code)

    def codes(self) -> set[bytes]:
        return {each.code for _, each in (*self._past, *self.planted.items())}

    def copies_in_place(self, addresses: range) -> Iterator[tuple[int, bytes]]:
        """Give the address and the original of each lifted trap that has come back.

        The caller is to write each original before it asks for the next, whose context it may be.
        """
        sites = (
            each for each in self._past if each[0] in addresses and each[0] not in self.planted
        )
        for address, (code, original, following) in sorted(sites, reverse=True):
            if code != original and self.read(address, len(code + following)) == code + following:
                yield address, original

    def copies(self, addresses: range) -> Iterator[tuple[int, bytes]]:
        """The same for copies from any address. Only short enough ranges are searched for those."""
        yield from self.copies_in_place(addresses)
        sites = sorted({*self._past, *self.planted.items()}, reverse=True)
        telling = [each for _, each in sites if _is_telling(each)]
        if len(addresses) > min(_MOST_READ, _MOST_SEARCHED // (len(telling) + 1)):
            return
        data = bytearray(self.read(addresses.start, len(addresses) + _LONGEST + _CONTEXT))
        for code, original, following in telling:
            offset = data.find(start := code + following[:_LEAST_CONTEXT])
            while code != original and offset >= 0:
                # A short function may have been copied alone, into fresh memory.
                context = data[offset + len(code) : offset + len(code) + _CONTEXT]
                copied = context.rstrip(b"\0").ljust(_LEAST_CONTEXT, b"\xff")
                if context == following or following.startswith(copied):
                    data[offset : offset + len(original)] = original
                    yield addresses.start + offset, original
                offset = data.find(start, offset + 1)

    def _is_there(self, address: int, planted: Planted) -> bool:
        return self._memory.read(address, len(planted.code)) == planted.code

    def was_planted(self, address: int) -> bool:
        """Whether a thread that trapped here hit something that we put there."""
        if address in self.planted:
            return True
        return address in self._lifted and not self._is_there(address, self._lifted[address])

    def forget_lifted(self) -> None:
        self._lifted.clear()

    def inherit(self, parent: "Traps") -> None:
        """Find what a fork has copied."""
        self._past = dict(parent._past)
        for address, planted in (*parent.planted.items(), *parent._lifted.items()):
            if address not in self.planted and self._is_there(address, planted):
                self._note(address, planted)

    def within(self, address: int, length: int) -> list[int]:
        first = bisect_left(self._addresses, address - _LONGEST + 1)
        near = self._addresses[first : bisect_left(self._addresses, address + length, first)]
        return [each for each in near if each + len(self.planted[each].code) > address]

    def read(self, address: int, length: int) -> bytes:
        """Read the program's own bytes."""
        data, addresses = self._memory.read(address, length), self._addresses
        index = bisect_left(addresses, address - _LONGEST + 1)
        if index == len(addresses) or addresses[index] >= address + length:
            return data
        traps = self.within(address, len(data))
        clean = bytearray(data)
        for trap in traps:
            if self._is_there(trap, self.planted[trap]):
                _overlay(clean, address, self.planted[trap].original, trap)
        return bytes(clean)

    def write(self, address: int, data: bytes) -> None:
        """Change the program's bytes. Whatever is planted over them stays in place."""
        traps = self.within(address, len(data))
        patched = bytearray(data)
        for trap in traps:
            _overlay(patched, address, self.planted[trap].code, trap)
        self._memory.write(address, bytes(patched))
        for trap in traps:
            _overlay(updated := bytearray(self.planted[trap].original), trap, data, address)
            self.planted[trap] = self.planted[trap]._replace(original=bytes(updated))


def _is_telling(planted: Planted) -> bool:
    """Compilers pad code with traps, so a trap that padding follows looks like any other."""
    code, _, following = planted
    return len(set(following)) >= _VARIETY and not following.startswith(code * _LEAST_CONTEXT)


def _overlay(base: bytearray, base_address: int, patch: bytes, patch_address: int) -> None:
    start = max(base_address, patch_address)
    end = min(base_address + len(base), patch_address + len(patch))
    part = patch[start - patch_address : end - patch_address]
    base[start - base_address : end - base_address] = part
