/* HOST:PORT, read the same way by both listeners and by the check of who can reach them. */
#ifndef LOOKALIKE_SERVICE_ADDRESS_H
#define LOOKALIKE_SERVICE_ADDRESS_H

#include <netdb.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct lk_host_port {
    /* As it was given, with any brackets. */
    char host[NI_MAXHOST];
    uint16_t port;
} lk_host_port;

/* Takes only digits, from 0 to 65535. */
bool lk_port_read(const char *digits, uint16_t *port);

/* Splits at the last colon. It fails unless there is a host and a port. */
bool lk_host_port_read(const char *text, lk_host_port *read);

bool lk_host_is_bracketed(const lk_host_port *address);

/* These two return what getaddrinfo does. Judge who can reach an address only by the first: given a
 * port, glibc takes the host "*" for loopback, while gRPC takes it for every interface. */
int lk_host_resolve(const lk_host_port *address, struct addrinfo **found);
int lk_host_port_resolve(const lk_host_port *address, struct addrinfo **found);

#endif
