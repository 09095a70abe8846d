#include "buffer.h"

#include "../support.h"

#include <stdlib.h>
#include <string.h>

static void make_room(load_buffer *self, size_t size) {
    size_t held = self->end - self->start;
    if (self->start > 0) {
        memmove(self->data, self->data + self->start, held);
        self->start = 0;
        self->end = held;
    }
    if (held + size > self->capacity) {
        self->capacity = 2 * (held + size);
        uint8_t *larger = realloc(self->data, self->capacity);
        if (!larger) {
            bench_die("out of memory");
        }
        self->data = larger;
    }
}

void load_buffer_add(load_buffer *self, const void *data, size_t size) {
    if (size == 0) {
        return;
    }
    if (self->end + size > self->capacity) {
        make_room(self, size);
    }
    memcpy(self->data + self->end, data, size);
    self->end += size;
}

void load_buffer_drop(load_buffer *self, size_t size) {
    self->start += size;
    if (self->start == self->end) {
        self->start = self->end = 0;
    }
}

lk_bytes load_buffer_bytes(const load_buffer *self) {
    return (lk_bytes){self->data ? self->data + self->start : NULL, self->end - self->start};
}
