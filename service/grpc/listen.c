#include "service/grpc/listen.h"

#include "service/address.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static bool refuse(const lk_listener *listener, const char *cause, lk_status *status) {
    return lk_fail(status, LK_FAILED_PRECONDITION, "cannot_listen", "cannot listen on %s: %s",
                   listener->address, cause);
}

static bool refuse_in_use(const lk_listener *listener, lk_status *status) {
    return refuse(listener, "the address is already in use; choose another with --listen", status);
}

/* Returns 0 or an errno. */
static int try_to_bind(const struct addrinfo *address) {
    int probe = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (probe < 0) {
        return errno;
    }
    int on = 1;
    (void)setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    int error = bind(probe, address->ai_addr, address->ai_addrlen) == 0 ? 0 : errno;
    close(probe);
    return error;
}

static bool check_port(const lk_listener *listener, lk_status *status) {
    lk_host_port wanted;
    if (!lk_host_port_read(listener->address, &wanted)) {
        return refuse(listener,
                      "give HOST:PORT, as in 127.0.0.1:50051 or 0.0.0.0:50051, with a port up to "
                      "65535; or unix:PATH",
                      status);
    }
    struct addrinfo *addresses = NULL;
    int failure = lk_host_port_resolve(&wanted, &addresses);
    if (failure != 0) {
        return refuse(listener, gai_strerror(failure), status);
    }
    bool usable = false;
    int error = 0;
    for (struct addrinfo *at = addresses; at != NULL && error != EADDRINUSE; at = at->ai_next) {
        error = try_to_bind(at);
        usable |= error == 0;
    }
    freeaddrinfo(addresses);
    return error == EADDRINUSE ? refuse_in_use(listener, status)
                               : usable || refuse(listener, strerror(error), status);
}

/* A server removes its lock file as it exits, so the file that was locked may no longer be the one
 * that has the name. */
static bool take_lock(lk_listener *listener, lk_status *status) {
    for (;;) {
        int lock = open(listener->lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        if (lock < 0) {
            return refuse(listener, strerror(errno), status);
        }
        struct stat held;
        if (flock(lock, LOCK_EX | LOCK_NB) != 0 || fstat(lock, &held) != 0) {
            int error = errno;
            close(lock);
            return error == EWOULDBLOCK ? refuse_in_use(listener, status)
                                        : refuse(listener, strerror(error), status);
        }
        struct stat named;
        if (stat(listener->lock_path, &named) == 0 && named.st_ino == held.st_ino) {
            listener->lock = lock;
            return true;
        }
        close(lock);
    }
}

static bool is_answering(const struct sockaddr_un *address) {
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (probe < 0) {
        return false;
    }
    bool answering =
        connect(probe, (const struct sockaddr *)address, sizeof *address) == 0 || errno == EAGAIN;
    close(probe);
    return answering;
}

static bool claim_socket(lk_listener *listener, const char *path, lk_status *status) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (path[0] == '\0' || strlen(path) >= sizeof address.sun_path) {
        return refuse(listener, "a socket's path must be 1 to 107 bytes", status);
    }
    memcpy(address.sun_path, path, strlen(path) + 1);
    (void)snprintf(listener->lock_path, sizeof listener->lock_path, "%s.lock", address.sun_path);
    if (!take_lock(listener, status)) {
        return false;
    }
    struct stat existing;
    if (stat(path, &existing) != 0) {
        return true;
    }
    if (!S_ISSOCK(existing.st_mode)) {
        return refuse(listener, "a file that is not a socket has that path", status);
    }
    return !is_answering(&address) || refuse_in_use(listener, status);
}

bool lk_listener_claim(lk_listener *listener, const char *address, lk_status *status) {
    *listener = (lk_listener){.lock = -1};
    /* The port that is filled in may be longer than the one that was asked for. */
    size_t room = sizeof listener->address - sizeof "65535";
    if (snprintf(listener->address, room, "%s", address) >= (int)room) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "cannot_listen",
                       "the address to listen on is %zu bytes; the most is %zu", strlen(address),
                       room - 1);
    }
    return strncmp(address, "unix:", 5) == 0 ? claim_socket(listener, address + 5, status)
                                             : check_port(listener, status);
}

void lk_listener_set_port(lk_listener *listener, int port) {
    if (listener->lock < 0) {
        char *digits = strrchr(listener->address, ':') + 1;
        (void)snprintf(digits, sizeof "65535", "%hu", (unsigned short)port);
    }
}

void lk_listener_release(lk_listener *listener) {
    if (listener->lock >= 0) {
        unlink(listener->lock_path);
        close(listener->lock);
        listener->lock = -1;
    }
}
