/* Another allocator, to be preloaded or linked in. */
#include <string.h>

static char pool[1 << 24] __attribute__((aligned(16))), *next = pool;

void *malloc(size_t size) { return (next += (size + 31) & ~15) - ((size + 31) & ~15); }
void *calloc(size_t count, size_t size) { return malloc(count * size); }
void *realloc(void *old, size_t size) { return old ? memmove(malloc(size), old, size) : malloc(size); }
void free(void *block) {}
