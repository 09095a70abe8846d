/* Binds an address, and accepts its connections. */
#include "service/net/listener.h"

#include "service/log.h"

#include <lookalike/clock.h>
#include <lookalike/thread.h>

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

/* ---- Binding ---- */

static bool refuse(const lk_listener *listener, int error, lk_status *status) {
    char in_use[96];
    (void)snprintf(in_use, sizeof in_use, "the address is already in use; choose another with %s",
                   listener->flag);
    return lk_fail_to_listen(listener->address, error == EADDRINUSE ? in_use : strerror(error),
                             status);
}

/* Connections inherit these. Keepalive detects dead clients. TCP_USER_TIMEOUT would also disconnect
 * a healthy client that has stopped reading: see tcp(7). */
static void set_tcp_options(int descriptor) {
    enum { SILENT_SECONDS = 5 * 60, PROBE_SECONDS = 5, UNANSWERED_PROBES = 4 };
    static const struct {
        int level;
        int name;
        int value;
    } OPTIONS[] = {{SOL_SOCKET, SO_REUSEADDR, 1},
                   {IPPROTO_IPV6, IPV6_V6ONLY, 0},
                   {IPPROTO_TCP, TCP_NODELAY, 1},
                   {IPPROTO_TCP, TCP_KEEPIDLE, SILENT_SECONDS},
                   {IPPROTO_TCP, TCP_KEEPINTVL, PROBE_SECONDS},
                   {IPPROTO_TCP, TCP_KEEPCNT, UNANSWERED_PROBES},
                   {SOL_SOCKET, SO_KEEPALIVE, 1}};
    for (size_t i = 0; i < sizeof OPTIONS / sizeof *OPTIONS; i++) {
        (void)setsockopt(descriptor, OPTIONS[i].level, OPTIONS[i].name, &OPTIONS[i].value,
                         sizeof OPTIONS[i].value);
    }
}

/* Returns 0 or an errno, and leaves in `address` what was bound. */
static int add_socket(lk_listener *listener, struct sockaddr *address, socklen_t size) {
    int descriptor = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (descriptor < 0) {
        return errno;
    }
    if (address->sa_family != AF_UNIX) {
        set_tcp_options(descriptor);
    }
    if (bind(descriptor, address, size) != 0 || getsockname(descriptor, address, &size) != 0) {
        int error = errno;
        close(descriptor);
        return error;
    }
    listener->sockets[listener->socket_count++] = descriptor;
    return 0;
}

/* A port that the kernel chose is used for the later addresses too. */
static int add_port(lk_listener *listener, struct sockaddr *address, socklen_t size) {
    in_port_t *port = lk_port_of(address);
    *port = htons(listener->host_port.port);
    int error = add_socket(listener, address, size);
    listener->host_port.port = ntohs(*port);
    return error;
}

/* A hosts file may give a name the same address twice. */
static bool is_repeated_later(const struct addrinfo *address) {
    for (const struct addrinfo *later = address->ai_next; later != NULL; later = later->ai_next) {
        if (later->ai_addrlen == address->ai_addrlen &&
            memcmp(later->ai_addr, address->ai_addr, address->ai_addrlen) == 0) {
            return true;
        }
    }
    return false;
}

static int try_ports(lk_listener *listener, struct addrinfo *addresses) {
    int error = 0;
    for (struct addrinfo *at = addresses;
         at != NULL && error != EADDRINUSE && listener->socket_count < LK_MAX_SOCKETS;
         at = at->ai_next) {
        error = is_repeated_later(at) ? 0 : add_port(listener, at->ai_addr, at->ai_addrlen);
    }
    return error == EADDRINUSE || listener->socket_count == 0 ? error : 0;
}

/* The port that the kernel chose for a name's first address may be in use on another. */
static int add_ports(lk_listener *listener, struct addrinfo *addresses) {
    enum { MOST_CHOICES = 32 };
    int choices = listener->host_port.port == 0 ? MOST_CHOICES : 1;
    int error = try_ports(listener, addresses);
    while (error == EADDRINUSE && --choices > 0) {
        while (listener->socket_count > 0) {
            close(listener->sockets[--listener->socket_count]);
        }
        listener->host_port.port = 0;
        for (struct addrinfo *at = addresses; at != NULL; at = at->ai_next) {
            *lk_port_of(at->ai_addr) = 0;
        }
        error = try_ports(listener, addresses);
    }
    return error;
}

/* A machine may have no IPv6. */
static int add_wildcard(lk_listener *listener) {
    struct sockaddr_in6 six = {.sin6_family = AF_INET6};
    struct sockaddr_in four = {.sin_family = AF_INET};
    int error = add_port(listener, (struct sockaddr *)&six, sizeof six);
    return error == 0 || error == EADDRINUSE
               ? error
               : add_port(listener, (struct sockaddr *)&four, sizeof four);
}

static bool bind_host(lk_listener *listener, bool both_families, lk_status *status) {
    lk_host_port *wanted = &listener->host_port;
    if (!lk_host_port_read(listener->address, wanted)) {
        return lk_fail_to_listen(listener->address,
                                 "give HOST:PORT, as in 127.0.0.1:50051 or 0.0.0.0:50051, with a "
                                 "port up to 65535; or unix:PATH",
                                 status);
    }
    struct addrinfo *addresses = NULL;
    int failure = lk_host_resolve(wanted, &addresses);
    if (failure != 0) {
        return lk_fail_to_listen(listener->address, gai_strerror(failure), status);
    }
    bool is_wildcard = strcmp(wanted->host, "0.0.0.0") == 0 || strcmp(wanted->host, "[::]") == 0;
    int error =
        is_wildcard && both_families ? add_wildcard(listener) : add_ports(listener, addresses);
    freeaddrinfo(addresses);
    if (error != 0) {
        return refuse(listener, error, status);
    }
    (void)snprintf(strrchr(listener->address, ':') + 1, sizeof "65535", "%hu", wanted->port);
    return true;
}

/* A server unlinks its lock file on exit, so check that the locked file still has the name. */
static int take_lock(lk_listener *listener, const char *path) {
    for (;;) {
        int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        if (lock < 0) {
            return errno;
        }
        struct stat held;
        if (flock(lock, LOCK_EX | LOCK_NB) != 0 || fstat(lock, &held) != 0) {
            int error = errno;
            close(lock);
            return error == EWOULDBLOCK ? EADDRINUSE : error;
        }
        struct stat named;
        if (stat(path, &named) == 0 && named.st_ino == held.st_ino) {
            listener->lock = lock;
            memcpy(listener->lock_path, path, strlen(path) + 1);
            return 0;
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

/* It replaces only a socket that a dead server has left. */
static bool bind_path(lk_listener *listener, const char *path, lk_status *status) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (path[0] == '\0' || strlen(path) >= sizeof address.sun_path) {
        return lk_fail_to_listen(listener->address, "a socket's path must be 1 to 107 bytes",
                                 status);
    }
    memcpy(address.sun_path, path, strlen(path) + 1);
    char lock_path[LK_ADDRESS_BYTES];
    (void)snprintf(lock_path, sizeof lock_path, "%s.lock", address.sun_path);
    int error = take_lock(listener, lock_path);
    struct stat existing;
    if (error == 0 && stat(path, &existing) == 0) {
        if (!S_ISSOCK(existing.st_mode)) {
            return lk_fail_to_listen(listener->address, "a file that is not a socket has that path",
                                     status);
        }
        error = is_answering(&address) ? EADDRINUSE : unlink(path) == 0 ? 0 : errno;
    }
    error = error != 0 ? error : add_socket(listener, (struct sockaddr *)&address, sizeof address);
    return error == 0 || refuse(listener, error, status);
}

bool lk_listener_open(lk_listener *listener, const char *flag, const char *address,
                      bool both_families, lk_status *status) {
    *listener = (lk_listener){.flag = flag, .is_local = !lk_is_beyond_loopback(address)};
    /* The bound port may have more digits than the one that was asked for. */
    size_t room = sizeof listener->address - sizeof "65535";
    if (snprintf(listener->address, room, "%s", address) >= (int)room) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "cannot_listen",
                       "the address to listen on is %zu bytes; the most is %zu", strlen(address),
                       room - 1);
    }
    const char *path = lk_unix_path(address);
    return path != NULL ? bind_path(listener, path, status)
                        : bind_host(listener, both_families, status);
}

/* ---- Accepting ---- */

enum {
    /* Reserved for the store, the key and certificate files, and codecs that are loaded on demand.
     */
    RESERVED_DESCRIPTORS = 24,
    WARNING_SECONDS = 10,
    PAUSE_NS = 10000000,
};

static void warn_of_descriptors(void) {
    static atomic_uint_least64_t warned_period;
    uint64_t period = lk_monotonic_ns() / 1000000000 / WARNING_SECONDS + 1;
    if (atomic_exchange(&warned_period, period) != period) {
        lk_log_warning("refusing connections: too few file descriptors are left; raise ulimit -n");
    }
}

/* The kernel assigns the lowest free descriptor, so a high one means that few are left. */
bool lk_may_keep_descriptor(int descriptor) {
    struct rlimit limit;
    bool is_reserved = getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
                       (rlim_t)descriptor + RESERVED_DESCRIPTORS >= limit.rlim_cur;
    if (is_reserved) {
        warn_of_descriptors();
    }
    return !is_reserved;
}

static void accept_one(lk_listener *listener, int socket) {
    int descriptor = accept4(socket, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (descriptor >= 0 && lk_may_keep_descriptor(descriptor)) {
        listener->accept(listener->context, descriptor);
    } else if (descriptor >= 0) {
        close(descriptor);
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
        warn_of_descriptors();
        /* The connection is still pending, so polling again at once would spin. */
        (void)nanosleep(&(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
    }
}

static void *run(void *argument) {
    lk_listener *listener = argument;
    size_t count = listener->socket_count;
    struct pollfd polled[LK_MAX_SOCKETS + 1] = {{.fd = listener->stop_event, .events = POLLIN}};
    for (size_t i = 0; i < count; i++) {
        polled[i + 1] = (struct pollfd){.fd = listener->sockets[i], .events = POLLIN};
    }
    while (polled[0].revents == 0) {
        bool is_ready = poll(polled, count + 1, -1) > 0;
        for (size_t i = 1; is_ready && i <= count; i++) {
            if (polled[i].revents != 0) {
                accept_one(listener, polled[i].fd);
            }
        }
    }
    return NULL;
}

bool lk_listener_start(lk_listener *listener, lk_accept_function *accept, void *context,
                       lk_status *status) {
    for (size_t i = 0; i < listener->socket_count; i++) {
        if (listen(listener->sockets[i], SOMAXCONN) != 0) {
            return refuse(listener, errno, status);
        }
    }
    listener->accept = accept;
    listener->context = context;
    listener->stop_event = eventfd(0, EFD_CLOEXEC);
    if (listener->stop_event < 0) {
        return refuse(listener, errno, status);
    }
    listener->is_accepting = lk_thread_start(&listener->thread, "lk-accept", run, listener, status);
    if (!listener->is_accepting) {
        close(listener->stop_event);
    }
    return listener->is_accepting;
}

void lk_listener_stop(lk_listener *listener) {
    if (listener->is_accepting) {
        (void)eventfd_write(listener->stop_event, 1);
        pthread_join(listener->thread, NULL);
        close(listener->stop_event);
        listener->is_accepting = false;
    }
    const char *path = listener->socket_count > 0 ? lk_unix_path(listener->address) : NULL;
    if (path != NULL) {
        unlink(path);
    }
    while (listener->socket_count > 0) {
        close(listener->sockets[--listener->socket_count]);
    }
}

void lk_listener_close(lk_listener *listener) {
    lk_listener_stop(listener);
    if (listener->lock_path[0] != '\0') {
        unlink(listener->lock_path);
        close(listener->lock);
        listener->lock_path[0] = '\0';
    }
}
