/* Keeps connections from taking the last file descriptors.
 *
 * gRPC 1.51 stops listening for good when accept4 fails, and has no limit on connections nor a hook
 * for one. So this program defines accept4, and both doors' libraries get it in place of the C
 * library's. */
#include "service/descriptors.h"

#include "service/log.h"

#include <lookalike/clock.h>

#include <errno.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* For the store, the key and certificate files, and codecs that load late. */
enum { RESERVED_DESCRIPTORS = 24, WARNING_SECONDS = 10 };

void lk_raise_descriptor_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        (void)setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static void warn_now_and_then(void) {
    static atomic_uint_least64_t warned_period;
    uint64_t period = lk_monotonic_ns() / 1000000000 / WARNING_SECONDS + 1;
    if (atomic_exchange(&warned_period, period) != period) {
        lk_log_warning("turning connections away for want of file descriptors; raise ulimit -n");
    }
}

/* The system gives out the lowest free number, so a high one means that few are left. */
static bool is_reserved(long descriptor) {
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
           (rlim_t)descriptor + RESERVED_DESCRIPTORS >= limit.rlim_cur;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
__attribute__((visibility("default"))) int accept4(int listener, __SOCKADDR_ARG address,
                                                   socklen_t *size, int flags) {
    for (;;) {
        long descriptor = syscall(SYS_accept4, listener, address, size, flags);
        if (descriptor >= 0 && !is_reserved(descriptor)) {
            return (int)descriptor;
        }
        if (descriptor >= 0) {
            close((int)descriptor);
            warn_now_and_then();
        } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
            warn_now_and_then();
            /* The connection still waits, so a caller that polls by level would spin. */
            (void)nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
            errno = EAGAIN;
            return -1;
        } else if (errno != ECONNABORTED && errno != EPROTO) {
            return -1;
        }
    }
}
