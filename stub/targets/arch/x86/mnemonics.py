"""What instructions do with memory, by capstone's names. Its own access flags are often wrong."""

import re

# These instructions name an address, but move no data.
NO_ACCESS = re.compile(
    r"lea|nop|prefetch.*|v(gather|scatter)pf.*|clflush(opt)?|clwb|cldemote|bnd(mk|c[lnu])|ud[01]"
)

# These touch memory in ways that the decoder does not work out.
UNKNOWN = re.compile(
    r"l(call|jmp)|retfq?|iret[dq]?|l[defgs]s"
    r"|bnd(ldx|stx|mov)|(inc|rstor|saveprev)ssp[dq]?|.*ssbsy|wru?ss[dq]|x(saves|rstors)(64)?"
    r"|xcrypt.*|xsha.*|xstore|montmul|.?lwp.*|encl."
)

# These take the index of each element from a vector.
INDEXED = re.compile(r"vp?(gather|scatter).*")

# The next three say what happens to memory that is the first operand. Other operands are read.
UPDATES = re.compile(
    r"ad[cd]|and|x?or|sub|sbb|inc|dec|neg|not|r[co][lr]|s[ah][lr]|sh[lr]d|bt[crs]"
    r"|xadd|xchg|cmpxchg(8b|16b)?|arpl"
)
STORES = re.compile(
    r"[kv]?mov.*|vpmov.*|vp?maskmov.*|vp?compress.*|v?(pextr|extract).*|vcvtps2ph|set.*|pop"
    r"|stos.|ins[bwd]|fi?stt?p?|fbstp|fn(save|st.*)|f?xsave.*|v?stmxcsr|s[gil]dt|smsw|str"
)
LOADS = re.compile(
    r"cmp|cmps.|test|bt|push|call|jmp|i?(mul|div)|fi?(add|mul|subr?|divr?|comp?)|f[bi]?ld.*"
    r"|(f|fx|x)rstor(64)?|v?ldmxcsr|ver[rw]|ptwrite"
)

# These go to an address that their bytes do not give, unless their operand is an immediate.
TRANSFERS = re.compile(
    r"l?(call|jmp)|(ret|iret|uiret|sysret|sysexit).*|syscall|sysenter|int[13o]?|ud[012]b?|hlt"
    r"|xabort|encl."
)
# Control never comes to the instruction after these.
DEAD_ENDS = re.compile(r"l?jmp|(ret|iret|uiret|sysret|sysexit).*|ud[012]b?|hlt")
# When their operand is an immediate, these branch relative to their own address.
BRANCHES = re.compile(r"j.*|call|loop.*|xbegin")

# The true operand sizes of the instructions for which capstone gives a wrong one.
SIZES = {
    "comisd": 8,
    "comiss": 4,
    "fnsave": 108,
    "frstor": 108,
    **dict.fromkeys(("fxsave", "fxsave64", "fxrstor", "fxrstor64"), 512),
}

# Whether the XSAVE area is compacted. For a restore, only the area itself says.
XSAVE_FORMATS = {
    "xsave": (False,),
    "xsaveopt": (False,),
    "xsavec": (True,),
    "xrstor": (False, True),
}

# These keep the selected elements of a vector side by side in memory.
PACKING = re.compile(r"vp?(compress|expand).*")

# Instructions whose mask picks elements of memory. The group that matches names the element.
_MASKABLE = re.compile(
    r"vmovdq[au](8|16|32|64)|vmov[au](p[sd])|vmov(s[sd])|vextract[fi](32|64)x.|vcvtps2(ph)"
    r"|vpmov(?:u?s)?[wdq]([bwd])|vpcmp.*([bwdq])|vptestn?m([bwdq])"
    r"|vp?(?:maskmov|compress|expand)(p[sd]|[bwdq])"
)
_ELEMENT_NAMES = {1: "8 b", 2: "16 w ph", 4: "32 d ps ss", 8: "64 q pd sd"}
_ELEMENT_SIZES = {name: size for size, names in _ELEMENT_NAMES.items() for name in names.split()}


def element_size(name: str) -> int | None:
    """How many bytes of memory one mask bit selects, or None if the whole operand is touched."""
    match = _MASKABLE.fullmatch(name)
    return _ELEMENT_SIZES["".join(match.groups(""))] if match else None
