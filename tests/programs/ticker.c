/* A container's only process: tick until a debugger clears `going`. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

volatile int going = 1;
long ticks;

void tick(void) { ticks++; }

int main(void)
{
    signal(SIGTERM, _exit); /* process 1 would ignore it */
    dprintf(1, "ticking\n");
    while (going) {
        tick();
        usleep(1000);
    }
    dprintf(1, "told to stop\n");
    /* Its end would kill a sidecar, perhaps before that has answered gdb's `detach`. */
    return pause();
}
