/* Bytes that are added at one end and taken from the other. */
#ifndef LOOKALIKE_BENCH_LOAD_BUFFER_H
#define LOOKALIKE_BENCH_LOAD_BUFFER_H

#include <lookalike/bytes.h>

typedef struct load_buffer {
    uint8_t *data;
    size_t start;
    size_t end;
    size_t capacity;
} load_buffer;

void load_buffer_add(load_buffer *self, const void *data, size_t size);

void load_buffer_drop(load_buffer *self, size_t size);

/* Valid until more is added. */
lk_bytes load_buffer_bytes(const load_buffer *self);

#endif
