/* A container's only process: tick until a debugger clears `going`. */
#include <stdio.h>
#include <unistd.h>

volatile int going = 1;
long ticks;

void tick(void) { ticks++; }

int main(void)
{
    dprintf(1, "ticking\n");
    while (going) {
        tick();
        usleep(1000);
    }
    puts("told to stop");
    return 0;
}
