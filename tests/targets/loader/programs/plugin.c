/* A library with one thread-local variable. */
__thread int plugin_local = 7;

int *plugin_address(void) { return &plugin_local; }
