/* The gRPC door. */
#ifndef LOOKALIKE_SERVICE_GRPC_SERVER_H
#define LOOKALIKE_SERVICE_GRPC_SERVER_H

#include "service/grpc/listen.h"
#include "service/options.h"

#include <lookalike/engine.h>

typedef struct lk_server lk_server;

/* Returns once calls are being accepted, with the port that was bound in the listener's address. */
lk_server *lk_server_start(lk_engine *engine, lk_listener *listener, const lk_options *options,
                           lk_status *status);

/* Answers what has been received, cancels what is still running after a grace period, and frees the
 * server. Accepts NULL. */
void lk_server_stop(lk_server *server);

const char *lk_server_grpc_version(void);

#endif
