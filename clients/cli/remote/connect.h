#ifndef LOOKALIKE_CLI_REMOTE_CONNECT_H
#define LOOKALIKE_CLI_REMOTE_CONNECT_H

#include "../options.h"

#include <lookalike/client.h>

/* Opens a client with the address, certificates and key that the flags give, or else the
 * environment. */
lk_client *lk_connect(const lk_cli_options *options, lk_status *status);

#endif
