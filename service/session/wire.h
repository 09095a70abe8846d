/* The two kinds of protobuf field that replies on the hot path have, with numbers under 16. */
#ifndef LOOKALIKE_SERVICE_SESSION_WIRE_H
#define LOOKALIKE_SERVICE_SESSION_WIRE_H

#include <stddef.h>
#include <stdint.h>

typedef enum lk_wire_kind { LK_WIRE_NUMBER = 0, LK_WIRE_LENGTH = 2 } lk_wire_kind;

/* A field's head is its tag, and then its value or its length. */
static inline size_t lk_wire_head_size(size_t value) {
    size_t size = 2;
    for (; value >= 0x80; value >>= 7) {
        size++;
    }
    return size;
}

static inline uint8_t *lk_wire_put_head(uint8_t *at, unsigned field, lk_wire_kind kind,
                                        size_t value) {
    *at++ = (uint8_t)(field << 3 | kind);
    for (; value >= 0x80; value >>= 7) {
        *at++ = (uint8_t)(value | 0x80);
    }
    *at++ = (uint8_t)value;
    return at;
}

#endif
