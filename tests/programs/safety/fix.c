/* A live patch for subject.c that changes no result. */
unsigned long patched(unsigned long x) { return (x ^ x >> 7) * 0x9e3779b97f4a7c15 + 8; }
