/* Loads each library that it is given, calls it, and unloads it. */
#include <dlfcn.h>
#include <stdio.h>

int (*entry)(int);

void loaded(void) {}
void unloaded(void) {}

int main(int count, char **words) {
    for (int i = 1; i < count; i++) {
        void *library = dlopen(words[i], RTLD_NOW);
        entry = dlsym(library, "entry");
        loaded();
        printf("CALLED %p %d\n", entry, entry(10));
        dlclose(library);
        unloaded();
    }
    return 0;
}
