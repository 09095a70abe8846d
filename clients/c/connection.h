#ifndef LOOKALIKE_CLIENT_CONNECTION_H
#define LOOKALIKE_CLIENT_CONNECTION_H

#include <lookalike/client.h>

#include <grpc/grpc.h>

struct lk_client {
    grpc_channel *channel;
    char *address;
    /* The header's value, or NULL. */
    char *authorization;
    uint64_t timeout_ms;
    bool waits_for_room;
    /* What the last result points to. */
    grpc_slice response;
    lk_match matches[LK_MAX_TOP_K];
    /* Each reason that the server has given, with its terminator. Statuses point here. */
    char reasons[4096];
    size_t reason_bytes;
};

/* Fills `status` with an error that came over the wire, and returns false. `code` is gRPC's. */
bool lk_fail_remotely(lk_client *client, int32_t code, lk_bytes reason, lk_bytes message,
                      lk_status *status);

bool lk_fail_response(const lk_client *client, lk_status *status);

/* Checks the `reserved` field of a struct of options. */
bool lk_check_reserved(const uint64_t *reserved, size_t size, lk_status *status);

#endif
