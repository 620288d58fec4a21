"""Bytecode for the tests."""

from stub.targets.bytecode.decode import decode
from stub.targets.bytecode.opcodes import REFERENCE_SIZES, SHAPES, Op

BINARY = [op for op, shape in SHAPES.items() if shape == (0, 2, 1)]
ONES = 2**64 - 1
EDGES = [0, 1, 2, 63, 64, 65, 2047, 2048, 2**31 - 1, 2**31, 2**32, 2**63 - 1, 2**63, ONES]
EDGES += [-value & ONES for value in (2, 2048, 2049, 2**31, 2**31 + 1)]


def op(code, operand=0):
    return bytes([code]) + operand.to_bytes(SHAPES[code].operand_size, "big")


def constant(value):
    return op(Op.CONST64, value)


def program(*parts):
    return decode(b"".join(parts) + op(Op.END))


def number(rng):
    return rng.choice([rng.choice(EDGES), rng.getrandbits(rng.randint(1, 64))])


class RandomExpression:
    """Code that leaves one more value on the stack."""

    def __init__(self, rng, registers, memory):
        self.rng, self.registers, self.memory = rng, registers, memory
        self.code = bytearray()
        self.value(4, 0)

    def value(self, budget, depth):
        kinds = [self.leaf, self.reference]
        if budget and depth < 8:
            kinds = [*[self.binary] * 4, self.unary, self.unary, self.shuffle, self.choice, *kinds]
        self.rng.choice(kinds)(budget - 1, depth)

    def leaf(self, _, depth):
        choices = [constant(number(self.rng)), op(Op.REG, self.rng.choice(self.registers))]
        if depth:
            choices += [op(Op.DUP), op(Op.PICK, self.rng.randrange(depth))]
        self.code += self.rng.choice(choices)

    def reference(self, *_):
        self.code += constant(self.rng.choice(self.memory))
        self.code += op(self.rng.choice(list(REFERENCE_SIZES)))

    def unary(self, budget, depth):
        self.value(budget, depth)
        bits = self.rng.choice([1, 8, 16, 32, 63, 64, 200, self.rng.randint(1, 64)])
        choices = [op(Op.LOG_NOT), op(Op.BIT_NOT), op(Op.EXT, bits), op(Op.ZERO_EXT, bits - 1)]
        self.code += self.rng.choice([*choices, op(Op.ZERO_EXT, bits)])

    def binary(self, budget, depth):
        self.value(budget, depth)
        self.value(budget, depth + 1)
        self.code += op(self.rng.choice(BINARY))

    def shuffle(self, budget, depth):
        for n in range(3):
            self.value(budget // 2, depth + n)
        self.code += op(self.rng.choice([Op.SWAP, Op.ROT]))
        self.code += op(self.rng.choice([Op.POP, Op.SUB])) + op(Op.SUB)

    def choice(self, budget, depth):
        self.value(budget, depth)
        self.code += op(Op.CONST8, 1) + op(Op.BIT_AND)
        for jump in (Op.IF_GOTO, Op.GOTO):
            self.code += op(jump)
            operand = slice(len(self.code) - 2, len(self.code))
            self.value(budget, depth)
            skipped = len(op(Op.GOTO)) if jump is Op.IF_GOTO else 0
            self.code[operand] = (len(self.code) + skipped).to_bytes(2, "big")
