#ifndef LOOKALIKE_SERVICE_GRPC_SETTINGS_H
#define LOOKALIKE_SERVICE_GRPC_SETTINGS_H

#include "service/grpc/compat.h"
#include "service/options.h"

/* A server of the gRPC core, with the limits that the options ask for. */
grpc_server *lk_core_server_create(const lk_options *options);

#endif
