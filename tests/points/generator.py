"""Random C programs that work on a global, a heap block and a stack array."""

from typing import NamedTuple

AREAS = ("global", "heap", "stack")
# Everything happens this near to a page boundary, so accesses and watched ranges often meet.
REACH = 160

_PROLOGUE = """
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define TYPE(n, t) typedef t u##n __attribute__((aligned(1), may_alias));
#define VECTOR(n) typedef char u##n __attribute__((vector_size(n), aligned(1), may_alias));
TYPE(1, uint8_t) TYPE(2, uint16_t) TYPE(4, uint32_t) TYPE(8, uint64_t) VECTOR(16) VECTOR(32)
#define AT(n, p) (*(volatile u##n *)(p))
#define STEP __attribute__((noipa)) void
char global_area[3 * 4096], *global, *heap, *stack;
STEP ready(void) {}
STEP done(void) {}

char *fill(char *area) {
    for (int i = 0; i < 3 * 4096; i++) area[i] = 1;
    char *boundary = area + 4096 + -(uintptr_t)area % 4096;
    for (int i = -1024; i < 1024; i++) boundary[i] = i % 37 ? i * 7 | 1 : 0;
    return boundary;
}

void show(const char *boundary) {
    unsigned hash = 0;
    for (int i = -1024; i < 1024; i++) hash = hash * 31 + boundary[i];
    printf("RESULT %u\\n", hash);
}
"""
_MAIN = """
int main(void) {
    char stack_area[3 * 4096];
    global = fill(global_area), heap = fill(malloc(3 * 4096)), stack = fill(stack_area);
    ready();
    %s
    done();
    show(global), show(heap), show(stack);
}
"""


class Range(NamedTuple):
    area: str
    offset: int
    length: int

    def __str__(self):
        return f"({self.area} + {self.offset})"

    def meets(self, other):
        distance = other.offset - self.offset
        return self.area == other.area and -other.length < distance < self.length


class Step(NamedTuple):
    """One statement, with exactly what it reads and writes if that is known."""

    code: str
    reads: tuple[Range, ...] = ()
    writes: tuple[Range, ...] = ()


def _range(rng, length, alignment=1):
    return Range(rng.choice(AREAS), rng.randrange(-REACH, REACH) & -alignment, length)


def watched_range(rng):
    length = rng.choice([1, 2, 3, 4, 8, 8, 13, 16, 32, 70, 200])
    return _range(rng, length, rng.choice([1, 8]))


def exact_step(rng):
    size, value = rng.choice([1, 2, 4, 8]), rng.getrandbits(63)
    wide = rng.choice([size, 16, 32])
    one, aligned = _range(rng, size), _range(rng, size, size)
    to, source = _range(rng, wide), _range(rng, wide)
    atomic, order = f"(uint{8 * size}_t *){aligned}", "__ATOMIC_SEQ_CST"
    real = _range(rng, 8, 8)
    updated = (aligned,), (aligned,)
    return rng.choice([
        Step(f"AT({size}, {one}) = (u{size}){value}", (), (one,)),
        Step(f"volatile u{wide} copy = AT({wide}, {source})", (source,)),
        Step(f"AT({wide}, {to}) = AT({wide}, {source})", (source,), (to,)),
        Step(f"AT({wide}, {to}) += AT({wide}, {source})", (source, to), (to,)),
        Step(f"*(u{size} *){one} ^= (u{size}){value}", (one,), (one,)),
        Step(f"*(volatile double *){real} = {value}.5", (), (real,)),
        Step(f"__atomic_fetch_add({atomic}, {value % 200 + 1}, {order})", *updated),
        Step(f"__atomic_exchange_n({atomic}, {value % 200}, {order})", *updated),
        Step(f"__sync_val_compare_and_swap({atomic}, *{atomic}, {value % 200})", *updated),
    ])  # fmt: skip


def any_step(rng):
    length, value = rng.choice([rng.randint(1, 40), rng.randint(1, 300)]), rng.randrange(256)
    to, source = _range(rng, length), _range(rng, length)
    apart = source._replace(area=rng.choice([area for area in AREAS if area != to.area]))
    library = [
        f"memset({to}, {value}, {length})",
        f"memcpy({to}, {apart}, {length})",
        f"memmove({to}, {to} + {rng.randint(-9, 9)}, {length})",
        f"strcpy({to}, {apart})",
        f"strncpy({to}, {apart}, {length})",
        f"*{to} = strlen({source}) + !memcmp({to}, {source}, {length})",
        f"*(long double *){_range(rng, 16, 16)} = {value}.25L",
        f"for (int i = 0; i < {length % 24}; i++) {to}[i] += {source}[i]",
    ]
    return rng.choice([exact_step(rng), Step(rng.choice(library))])


def source_of(steps):
    """Step N is the function `stepN`."""
    functions = [f"STEP step{index}(void) {{ {step.code}; }}\n" for index, step in enumerate(steps)]
    calls = " ".join(f"step{index}();" for index in range(len(steps)))
    return _PROLOGUE + "".join(functions) + _MAIN % calls
