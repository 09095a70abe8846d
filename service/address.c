#include "service/address.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool lk_host_port_read(const char *text, lk_host_port *read) {
    const char *colon = strrchr(text, ':');
    if (colon == NULL || colon == text || colon - text >= NI_MAXHOST || colon[1] == '\0' ||
        strspn(colon + 1, "0123456789") != strlen(colon + 1)) {
        return false;
    }
    unsigned long port = strtoul(colon + 1, NULL, 10);
    (void)snprintf(read->host, sizeof read->host, "%.*s", (int)(colon - text), text);
    read->port = (uint16_t)port;
    return port <= UINT16_MAX;
}

bool lk_host_is_bracketed(const lk_host_port *address) {
    return address->host[0] == '[' && address->host[strlen(address->host) - 1] == ']';
}

static int resolve(const lk_host_port *address, const char *port, struct addrinfo **found) {
    char name[NI_MAXHOST];
    bool bracketed = lk_host_is_bracketed(address);
    (void)snprintf(name, sizeof name, "%.*s", (int)strlen(address->host) - 2 * bracketed,
                   address->host + bracketed);
    return getaddrinfo(name, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, found);
}

int lk_host_resolve(const lk_host_port *address, struct addrinfo **found) {
    return resolve(address, NULL, found);
}

int lk_host_port_resolve(const lk_host_port *address, struct addrinfo **found) {
    char port[sizeof "65535"];
    (void)snprintf(port, sizeof port, "%hu", address->port);
    return resolve(address, port, found);
}
