/* Stands in for a libgcc_s that has its SDT probe and its unexported hook. */
#define PROBE(provider, name, label)                              \
    __asm__(".globl " label "\n" label ": nop\n"                  \
            ".pushsection .note.stapsdt, \"\", @note\n"           \
            ".balign 4\n.4byte 8, 2f - 1f, 3\n.asciz \"stapsdt\"\n" \
            "1: .dc.a " label ", 0, 0\n"                          \
            ".asciz \"" provider "\", \"" name "\", \"\"\n"       \
            "2: .balign 4\n.popsection")

static void _Unwind_DebugHook(void) {}

void *hook_address(void) {
    PROBE("libstdcxx", "throw", "throw_probe");
    PROBE("libgcc", "unwind", "unwind_probe");
    return _Unwind_DebugHook;
}
