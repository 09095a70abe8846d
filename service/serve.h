#ifndef LOOKALIKE_SERVICE_SERVE_H
#define LOOKALIKE_SERVICE_SERVE_H

#include "service/options.h"

/* Opens the store and the doors, serves until a signal says to stop, and drains. */
bool lk_serve(const lk_options *options, const char *kernels, lk_status *status);

#endif
