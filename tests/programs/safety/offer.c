/* A library of which large.c loads many copies. */
int offered(void) { return 1; }
