/* Lets replies share packets on a gRPC core that writes each one by itself. Such a core writes on
 * the thread that gave it the reply, so that thread can have the kernel hold the bytes back. */
#ifndef LOOKALIKE_SERVICE_GRPC_CORK_H
#define LOOKALIKE_SERVICE_GRPC_CORK_H

#include <stdbool.h>

/* Says whether another write will follow what this thread writes from now on. */
void lk_cork_expect_more(bool more);

/* Whether this thread has bytes held. It must then not sleep until it has called lk_cork_release.
 */
bool lk_cork_is_holding(void);

/* Sends what is still held: the write that was to follow may be waiting for flow control. */
void lk_cork_release(void);

#endif
