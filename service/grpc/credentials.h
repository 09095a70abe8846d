#ifndef LOOKALIKE_SERVICE_GRPC_CREDENTIALS_H
#define LOOKALIKE_SERVICE_GRPC_CREDENTIALS_H

#include "service/access/certificates.h"
#include "service/grpc/compat.h"

/* Each new connection gets the certificates as they then are. With NULL, it gets no TLS. Returns
 * NULL when out of memory. `certificates` must outlive the gRPC server, and serve one of its ports.
 */
grpc_server_credentials *lk_server_credentials(lk_certificates *certificates);

#endif
