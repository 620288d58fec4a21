/* Process 1 on a board: run the commands that there.py sends, one per connection.

   A frame is a kind (1 byte), a length (4 bytes, little-endian) and that many bytes.
   To the board:   c  pid, directory, count, arguments and environment, each ended by NUL
                   0  input, or its end if empty;   s  a signal's number
   From the board: 1, 2  output, or its end if empty;   x  the wait status */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/sched.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

struct __attribute__((packed)) header {
    char kind;
    uint32_t length;
};

static int connection, pidfd, pipes[3][2];

static char *receive(struct header *header)
{
    if (recv(connection, header, sizeof *header, MSG_WAITALL) != sizeof *header)
        return NULL;
    char *body = malloc(header->length + 1);
    if (header->length && recv(connection, body, header->length, MSG_WAITALL) != header->length)
        return NULL;
    return body;
}

static void transmit(char kind, void *body, uint32_t length)
{
    struct header header = {kind, length};
    send(connection, &header, sizeof header, length ? MSG_MORE : 0);
    send(connection, body, length, 0);
}

static void signal_command(int number)
{
    syscall(SYS_pidfd_send_signal, pidfd, number, NULL, 0);
}

static void *obey_host(void *unused)
{
    struct header header;
    for (char *body; (body = receive(&header)); free(body)) {
        if (header.kind == 's')
            signal_command(body[0]);
        else if (header.length)
            write(pipes[0][1], body, header.length);
        else
            close(pipes[0][1]);
    }
    signal_command(SIGKILL);
    return NULL;
}

static void become(char *directory, int count, char **words)
{
    for (int fd = 0; fd < 3; fd++)
        dup2(pipes[fd][fd != 0], fd);
    setsid();
    signal(SIGPIPE, SIG_DFL);
    chdir(directory); /* most of the host's directories are not here */
    char **arguments = calloc(count + 1, sizeof *arguments);
    memcpy(arguments, words, count * sizeof *words);
    environ = words + count;
    execvp(arguments[0], arguments);
    perror(arguments[0]);
    _exit(127);
}

/* The command gets the pid that there.py has on the host, so that a test can attach to it. */
static pid_t start(char *request, size_t length)
{
    char **words = calloc(length + 1, sizeof *words), **next = words;
    for (char *word = request; word < request + length; word += strlen(word) + 1)
        *next++ = word;
    pid_t pid = atoi(words[0]);
    struct clone_args how = {.flags = CLONE_PIDFD, .pidfd = (uintptr_t)&pidfd,
                             .exit_signal = SIGCHLD, .set_tid = (uintptr_t)&pid, .set_tid_size = 1};
    pid = syscall(SYS_clone3, &how, sizeof how);
    if (pid == 0)
        become(words[1], atoi(words[2]), words + 3);
    return pid;
}

/* Output can outlast the command, when a process that it started lives on. */
static void relay(pid_t pid)
{
    static char data[1 << 16];
    struct pollfd sources[] = {{pidfd, POLLIN}, {pipes[1][0], POLLIN}, {pipes[2][0], POLLIN}};
    for (int open = 3; open;) {
        int ready = poll(sources, 3, -1), status;
        for (int fd = 1; fd < 3; fd++) {
            if (!sources[fd].revents)
                continue;
            ssize_t length = read(sources[fd].fd, data, sizeof data);
            transmit('0' + fd, data, length);
            if (!length)
                sources[fd].fd = -1, open--;
        }
        if (ready == 1 && sources[0].revents) {
            waitpid(pid, &status, 0);
            transmit('x', &status, sizeof status);
            sources[0].fd = -1, open--;
        }
    }
}

static int serve(void)
{
    struct header header;
    pthread_t thread;
    char *request = receive(&header);
    if (!request)
        return 1;
    signal(SIGCHLD, SIG_DFL);
    for (int fd = 0; fd < 3; fd++)
        pipe2(pipes[fd], O_CLOEXEC);
    pid_t pid = start(request, header.length);
    if (pid < 0) {
        perror("agent: clone3");
        return 1;
    }
    for (int fd = 0; fd < 3; fd++)
        close(pipes[fd][fd != 0]);
    pthread_create(&thread, NULL, obey_host, NULL);
    relay(pid);
    /* Closing with input unread would reset the connection, and lose the last output. */
    shutdown(connection, SHUT_WR);
    return pthread_join(thread, NULL);
}

int main(int argc, char **argv)
{
    struct sockaddr_in address = {AF_INET, htons(atoi(argv[1]))};
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 64)) {
        perror("agent");
        return 1;
    }
    signal(SIGCHLD, SIG_IGN); /* reaps orphans */
    signal(SIGPIPE, SIG_IGN);
    dprintf(1, "BOARD-READY\n");
    for (;;) {
        connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (connection >= 0 && fork() == 0)
            return serve();
        close(connection);
    }
}
