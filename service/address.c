#include "service/address.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool lk_port_read(const char *digits, uint16_t *port) {
    unsigned long number = strtoul(digits, NULL, 10);
    *port = (uint16_t)number;
    return digits[0] != '\0' && digits[strspn(digits, "0123456789")] == '\0' &&
           number <= UINT16_MAX;
}

bool lk_host_port_read(const char *text, lk_host_port *read) {
    const char *colon = strrchr(text, ':');
    if (colon == NULL || colon == text || colon - text >= NI_MAXHOST) {
        return false;
    }
    (void)snprintf(read->host, sizeof read->host, "%.*s", (int)(colon - text), text);
    return lk_port_read(colon + 1, &read->port);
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
