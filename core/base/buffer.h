#ifndef LOOKALIKE_BASE_BUFFER_H
#define LOOKALIKE_BASE_BUFFER_H

#include <lookalike/bytes.h>

/* Bytes that grow. A zeroed buffer is empty; setting `size` to 0 empties it and keeps its memory.
 * Growth moves the bytes. */
typedef struct lk_buffer {
    uint8_t *data;
    size_t size;
    size_t capacity;
} lk_buffer;

/* Adds `size` bytes, not initialised, and returns them. NULL when out of memory. */
void *lk_buffer_extend(lk_buffer *buffer, size_t size);

/* False when out of memory, and the buffer is then unchanged. */
bool lk_buffer_append(lk_buffer *buffer, const void *data, size_t size);

/* Frees the memory and leaves the buffer empty. */
void lk_buffer_release(lk_buffer *buffer);

#endif
