#include "service/http/reply.h"

#include "service/session/output.h"

#include "lookalike/v1/lookalike.pb-c.h"

#include <jansson.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

int lk_http_status_of(const lk_status *status) {
    static const struct {
        const char *reason;
        int status;
    } BY_REASON[] = {
        {"bad_http", 400},          {"bad_json", 400},          {"bad_method", 405},
        {"request_timeout", 408},   {"request_too_large", 413}, {"image_too_large", 413},
        {"image_over_budget", 413}, {"bad_encoding", 415},      {"response_too_large", 422},
        {"rate_limited", 429},      {"headers_too_large", 431}, {"out_of_memory", 503},
    };
    static const int BY_CODE[] = {
        [LK_OK] = 200,
        [LK_CANCELLED] = 499,
        [LK_INVALID_ARGUMENT] = 422,
        [LK_DEADLINE_EXCEEDED] = 504,
        [LK_NOT_FOUND] = 404,
        [LK_ALREADY_EXISTS] = 409,
        [LK_RESOURCE_EXHAUSTED] = 507,
        [LK_FAILED_PRECONDITION] = 409,
        [LK_UNIMPLEMENTED] = 501,
        [LK_UNAVAILABLE] = 503,
        [LK_DATA_LOSS] = 500,
        [LK_UNAUTHENTICATED] = 401,
        [LK_PERMISSION_DENIED] = 403,
        [LK_INTERNAL] = 500,
    };
    for (size_t i = 0; status->code != LK_OK && i < sizeof BY_REASON / sizeof *BY_REASON; i++) {
        if (strcmp(status->reason, BY_REASON[i].reason) == 0) {
            return BY_REASON[i].status;
        }
    }
    return BY_CODE[status->code];
}

const char *lk_http_phrase(int http_status) {
    static const struct {
        int status;
        const char *phrase;
    } PHRASES[] = {
        {200, "OK"},
        {400, "Bad Request"},
        {401, "Unauthorized"},
        {403, "Forbidden"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {408, "Request Timeout"},
        {409, "Conflict"},
        {413, "Content Too Large"},
        {415, "Unsupported Media Type"},
        {422, "Unprocessable Content"},
        {429, "Too Many Requests"},
        {431, "Request Header Fields Too Large"},
        {501, "Not Implemented"},
        {503, "Service Unavailable"},
        {504, "Gateway Timeout"},
        {507, "Insufficient Storage"},
    };
    for (size_t i = 0; i < sizeof PHRASES / sizeof *PHRASES; i++) {
        if (PHRASES[i].status == http_status) {
            return PHRASES[i].phrase;
        }
    }
    return "Internal Server Error";
}

static int add_to_body(const char *text, size_t size, void *body) {
    return evbuffer_add(body, text, size);
}

/* Takes over the value, which may be NULL. */
static bool write_line(json_t *value, struct evbuffer *body) {
    bool written = value != NULL &&
                   json_dump_callback(value, add_to_body, body, JSON_COMPACT) == 0 &&
                   evbuffer_add(body, "\n", 1) == 0;
    json_decref(value);
    return written;
}

bool lk_http_write_failure(const lk_status *status, struct evbuffer *body) {
    return write_line(json_pack("{si ss ss}", "code", lk_wire_code(status->code), "reason",
                                status->reason, "message", status->message),
                      body);
}

static json_t *text_of(ProtobufCBinaryData field) {
    return json_stringn(field.len > 0 ? (const char *)field.data : "", field.len);
}

static json_t *base64_of(ProtobufCBinaryData field) {
    unsigned char *text = malloc((field.len + 2) / 3 * 4 + 1);
    if (text == NULL) {
        return NULL;
    }
    int size = EVP_EncodeBlock(text, field.data, (int)field.len);
    json_t *value = json_stringn_nocheck((char *)text, (size_t)size);
    free(text);
    return value;
}

static json_t *name_of(const ProtobufCEnumDescriptor *type, int number) {
    return json_string_nocheck(protobuf_c_enum_descriptor_get_value(type, number)->name);
}

/* Takes over both, and gives NULL if either is. */
static json_t *append(json_t *list, json_t *item) {
    if (json_array_append_new(list, item) == 0) {
        return list;
    }
    json_decref(list);
    return NULL;
}

static json_t *match_of(const Lookalike__V1__Match *match) {
    json_t *differences = json_array();
    for (size_t i = 0; i < match->n_differences; i++) {
        differences = append(differences, name_of(&lookalike__v1__difference__descriptor,
                                                  (int)match->differences[i]));
    }
    return json_pack("{so sI so sb sb so}", "id", text_of(match->id), "distance",
                     (json_int_t)match->distance, "payload", base64_of(match->payload), "identical",
                     match->identical, "pending", match->pending, "differences", differences);
}

static json_t *response_of(const Lookalike__V1__ScoreResponse *response) {
    json_t *matches = json_array();
    for (size_t i = 0; i < response->n_matches; i++) {
        matches = append(matches, match_of(response->matches[i]));
    }
    return json_pack("{so so sI so so sb sb}", "id", text_of(response->id), "hash",
                     text_of(response->hash), "quality", (json_int_t)response->quality, "verdict",
                     name_of(&lookalike__v1__verdict__descriptor, (int)response->verdict),
                     "matches", matches, "remembered", response->remembered, "replayed",
                     response->replayed);
}

bool lk_http_write_response(lk_bytes packed, struct evbuffer *body) {
    Lookalike__V1__ScoreResponse *response =
        lookalike__v1__score_response__unpack(NULL, packed.size, packed.data);
    if (response == NULL) {
        return false;
    }
    bool written = write_line(response_of(response), body);
    lookalike__v1__score_response__free_unpacked(response, NULL);
    return written;
}
