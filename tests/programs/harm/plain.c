/* Does nothing unusual itself. The test changes things from outside while it is at `done`. */
#include "harm.h"

int main(int count, char **words) {
    begin(count, words);
    meet();
    touch(watched);
    done();
    hold();
    touch(watched);
    CHECK(watched->bytes[100] == 2 && has_rights(page, "rw-"));
    return passed();
}
