#include "tests/support/file_server.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static int bind_loopback(int *port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int descriptor = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(descriptor, (struct sockaddr *)&address, size), 0);
    assert_int_equal(getsockname(descriptor, (struct sockaddr *)&address, &size), 0);
    *port = ntohs(address.sin_port);
    return descriptor;
}

static void put(int descriptor, const void *bytes, size_t size) {
    for (ssize_t written; size > 0 && (written = write(descriptor, bytes, size)) > 0; size -= (size_t)written)
        bytes = (const char *)bytes + written;
}

static void read_request(int client, char *request, size_t room) {
    for (size_t size = 0; size + 1 < room && !strstr(request, "\r\n\r\n"); size++)
        if (read(client, request + size, 1) != 1)
            return;
}

static void answer(int client, int stalls) {
    static char content[1 << 20];
    char request[2048] = "", manner[32] = "", path[256] = "";
    read_request(client, request, sizeof request);
    sscanf(request, "GET /%31[^/]/%255s", manner, path);
    int file = open(path, O_RDONLY);
    if (file < 0) {
        dprintf(client, "HTTP/1.0 404 Not Found\r\n\r\nThere is no such file.");
        return;
    }
    long size = read(file, content, sizeof content);
    close(file);
    const char *range = strstr(request, "Range: bytes=");
    long first = range && strcmp(manner, "resumed") == 0 ? strtol(strchr(range, '=') + 1, NULL, 10) : 0;
    long end = strcmp(manner, "cut") == 0              ? size - 1
               : range || strcmp(manner, "whole") == 0 ? size
                                                       : size / 2;
    if (first > 0)
        dprintf(client, "HTTP/1.0 206 Partial\r\nContent-Range: bytes %ld-%ld/%ld\r\n", first, size - 1,
                size);
    else
        dprintf(client, "HTTP/1.0 200 OK\r\n");
    dprintf(client, "Content-Length: %ld\r\n\r\n", size - first);
    put(client, content + first, (size_t)(end - first));
    if (strcmp(manner, "stalled") == 0) {
        put(stalls, "!", 1);
        while (read(client, request, sizeof request) > 0)
            continue;
    }
}

static _Noreturn void serve(int listening, int stalls, int requests) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGPIPE, SIG_IGN);
    for (int client; (client = accept(listening, NULL, NULL)) >= 0; close(client)) {
        put(requests, "!", 1);
        answer(client, stalls);
    }
    _exit(1);
}

void start_file_server(file_server *server) {
    int listening = bind_loopback(&server->port), stalls[2], requests[2];
    server->dead_socket = bind_loopback(&server->dead_port); /* bound, so that nobody else gets the port */
    assert_int_equal(listen(listening, 16), 0);
    assert_int_equal(pipe(stalls), 0);
    assert_int_equal(pipe2(requests, O_NONBLOCK), 0);
    server->process = fork();
    assert_true(server->process >= 0);
    if (server->process == 0)
        serve(listening, stalls[1], requests[1]);
    server->stalls = stalls[0];
    server->requests = requests[0];
    close(listening);
    close(stalls[1]);
    close(requests[1]);
}

void stop_file_server(file_server *server) {
    kill(server->process, SIGKILL);
    waitpid(server->process, NULL, 0);
    close(server->dead_socket);
    close(server->stalls);
    close(server->requests);
}

int count_new_requests(const file_server *server) {
    char marks[256];
    return (int)pt_max(read(server->requests, marks, sizeof marks), 0);
}
