/* The gRPC door. */
#ifndef LOOKALIKE_SERVICE_GRPC_SERVER_H
#define LOOKALIKE_SERVICE_GRPC_SERVER_H

#include "service/grpc/listen.h"
#include "service/service.h"

typedef struct lk_server lk_server;

/* The second serves health checks alone, and never with TLS. */
typedef enum lk_server_role { LK_SERVES_ALL, LK_SERVES_HEALTH } lk_server_role;

/* Returns once calls are being accepted, with the port that was bound in the listener's address. */
lk_server *lk_server_start(lk_service *service, lk_server_role role, lk_listener *listener,
                           lk_status *status);

/* Answers what has been received, cancels what is still running at `deadline_ns`, and frees the
 * server. Accepts NULL. */
void lk_server_stop(lk_server *server, uint64_t deadline_ns);

const char *lk_server_grpc_version(void);

#endif
