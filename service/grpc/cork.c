#include "service/grpc/cork.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MOST_HELD = 16 };

static _Thread_local struct {
    bool expects_more;
    size_t count;
    int descriptors[MOST_HELD];
} held;

void lk_cork_expect_more(bool more) {
    held.expects_more = more;
}

bool lk_cork_is_holding(void) {
    return held.count > 0;
}

/* Setting this option pushes. Every TCP socket of ours has it already, so it does no harm to one
 * that has since been given the same number. */
void lk_cork_release(void) {
    while (held.count > 0) {
        int on = 1;
        (void)setsockopt(held.descriptors[--held.count], IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    }
}

static void forget(int descriptor) {
    for (size_t i = 0; i < held.count; i++) {
        if (held.descriptors[i] == descriptor) {
            held.descriptors[i] = held.descriptors[--held.count];
            return;
        }
    }
}

/* In place of the C library's, as in sockets.c. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
__attribute__((visibility("default"))) ssize_t sendmsg(int descriptor, const struct msghdr *message,
                                                       int flags) {
    forget(descriptor);
    if (held.expects_more && held.count < MOST_HELD) {
        held.descriptors[held.count++] = descriptor;
        flags |= MSG_MORE;
    }
    return syscall(SYS_sendmsg, descriptor, message, flags);
}
