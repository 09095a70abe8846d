/* Cuts a reducer's memory into arrays. Without memory it only measures, so one function can say
 * both how much a reducer needs and where its parts lie. */
#ifndef LOOKALIKE_HASH_CARVER_H
#define LOOKALIKE_HASH_CARVER_H

#include "kernels/rows.h"

typedef struct lk_carver {
    uint8_t *memory;
    size_t used;
} lk_carver;

/* Keeps the memory's alignment, to 64 bytes. */
static inline void *lk_carve(lk_carver *carver, size_t bytes) {
    void *part = carver->memory != NULL ? carver->memory + carver->used : NULL;
    carver->used += lk_round_up(bytes, 64);
    return part;
}

#endif
