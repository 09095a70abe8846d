/* Memory for requests and expected answers, freed all at once. It starts zeroed. */
#ifndef LOOKALIKE_ENGINE_TESTS_ARENA_H
#define LOOKALIKE_ENGINE_TESTS_ARENA_H

#include <lookalike/bytes.h>

typedef struct lk_arena {
    struct lk_arena_block *newest;
} lk_arena;

/* Zeroed, and never NULL. */
void *lk_arena_take(lk_arena *arena, size_t size);

lk_bytes lk_arena_copy(lk_arena *arena, lk_bytes bytes);

/* The prefix, and then the number in decimal. */
lk_bytes lk_arena_name(lk_arena *arena, const char *prefix, size_t number);

/* The same letter, `size` times. */
lk_bytes lk_arena_repeat(lk_arena *arena, char letter, size_t size);

/* Leaves it ready for use again. */
void lk_arena_release(lk_arena *arena);

#endif
