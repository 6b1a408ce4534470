/* An HTTP server on loopback, in a process of its own. /MANNER/PATH is the file PATH in the current folder:
 *
 *   whole     as it should be
 *   cut       the connection closes before the last byte, whatever range is asked for
 *   resumed   it closes halfway, but a range is sent whole
 *   restarted it closes halfway, and a range is answered with the whole file
 *   stalled   half of it, then a byte to `stalls`, then nothing until the client leaves */
#pragma once

#include "tests/support/testing.h"

#include <sys/types.h>

typedef struct {
    pid_t process;
    int port, dead_port; /* the second refuses connections */
    int dead_socket, stalls, requests;
} file_server;

void start_file_server(file_server *server);
void stop_file_server(file_server *server);
int count_new_requests(const file_server *server);
