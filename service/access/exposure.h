#ifndef LOOKALIKE_SERVICE_ACCESS_EXPOSURE_H
#define LOOKALIKE_SERVICE_ACCESS_EXPOSURE_H

#include "service/options.h"

/* Whether other machines could connect to HOST:PORT or unix:PATH. True if there is no telling. */
bool lk_is_beyond_loopback(const char *address);

/* Fails if --listen or --http would let strangers in without --allow-unauthenticated. Warns of keys
 * that would travel in the clear, and of an old gRPC core that others can reach. */
bool lk_check_exposure(const lk_options *options, bool core_is_old, lk_status *status);

#endif
