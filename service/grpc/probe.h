#ifndef LOOKALIKE_SERVICE_GRPC_PROBE_H
#define LOOKALIKE_SERVICE_GRPC_PROBE_H

#include "service/options.h"

/* --check-health: whether the server that these options would start answers SERVING. */
bool lk_probe_health(const lk_options *options, lk_status *status);

#endif
