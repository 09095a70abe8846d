/* The gRPC core's C API, in any version. */
#ifndef LOOKALIKE_BENCH_GRPC_CORE_H
#define LOOKALIKE_BENCH_GRPC_CORE_H

#include "support.h"

#include <grpc/byte_buffer.h>
#include <grpc/byte_buffer_reader.h>
#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#if __has_include(<grpc/credentials.h>)
#include <grpc/credentials.h>
#endif

static inline grpc_arg bench_setting(const char *key, int value) {
    return (grpc_arg){.type = GRPC_ARG_INTEGER, .key = (char *)key, .value.integer = value};
}

/* Borrows the bytes. */
static inline grpc_byte_buffer *bench_message(lk_bytes bytes) {
    grpc_slice slice = grpc_slice_from_static_buffer(bytes.data, bytes.size);
    return grpc_raw_byte_buffer_create(&slice, 1);
}

static inline void bench_start(grpc_call *call, const grpc_op *operations, size_t count,
                               void *tag) {
    grpc_call_error error = grpc_call_start_batch(call, operations, count, tag, NULL);
    if (error != GRPC_CALL_OK)
        bench_die("gRPC refused a batch: %s", grpc_call_error_to_string(error));
}

#endif
