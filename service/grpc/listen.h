/* The gRPC core says little when it cannot listen, settles for some of a name's addresses, and
 * takes over a Unix socket that is in use. So an address is checked, and held, before it gets it.
 */
#ifndef LOOKALIKE_SERVICE_GRPC_LISTEN_H
#define LOOKALIKE_SERVICE_GRPC_LISTEN_H

#include <lookalike/status.h>

enum { LK_ADDRESS_BYTES = 320 };

typedef struct lk_listener {
    char address[LK_ADDRESS_BYTES];
    /* For a Unix socket, the lock beside it; otherwise empty and -1. */
    char lock_path[LK_ADDRESS_BYTES];
    int lock;
} lk_listener;

/* Even after a failure, the listener may be released. */
bool lk_listener_claim(lk_listener *listener, const char *address, lk_status *status);

/* Puts the port that was bound into the address, which may have asked for any. */
void lk_listener_set_port(lk_listener *listener, int port);

void lk_listener_release(lk_listener *listener);

#endif
