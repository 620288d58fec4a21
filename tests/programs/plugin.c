/* A library for plugin_host.c. With -DOTHER it has other code at the same offsets. */
__thread int calls = 5;

#ifdef OTHER
int entry(int value) {
    volatile long wide = 0x1122334455667788;
    return (wide >> 56) * value + calls++;
}
#else
int first_only(int value) { return value + calls++; }
int entry(int value) { return first_only(value) + 1; }
#endif
