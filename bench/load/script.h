/* The requests, serialised before any clock starts, and the distinct replies that each has had. */
#ifndef LOOKALIKE_BENCH_LOAD_SCRIPT_H
#define LOOKALIKE_BENCH_LOAD_SCRIPT_H

#include "buffer.h"
#include "options.h"

#include <stdio.h>

/* A flag for compression, and a size in four bytes, come before each gRPC message. */
enum { LOAD_GRPC_PREFIX_BYTES = 5, LOAD_MOST_DISTINCT_REPLIES = 8 };

typedef struct load_request {
    /* With gRPC's prefix, or HTTP's headers. */
    load_buffer wire;
    load_buffer replies[LOAD_MOST_DISTINCT_REPLIES];
    size_t reply_count;
} load_request;

typedef struct load_script {
    load_request *requests;
    size_t count;
} load_script;

load_script load_script_read(const load_options *options);

void load_request_note_reply(load_request *self, lk_bytes reply);

void load_script_write_replies(const load_script *self, FILE *file);

#endif
