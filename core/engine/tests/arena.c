#include "engine/tests/arena.h"

#include "engine/tests/require.h"

#include <string.h>

struct lk_arena_block {
    struct lk_arena_block *older;
    max_align_t space[];
};

void *lk_arena_take(lk_arena *arena, size_t size) {
    struct lk_arena_block *block = calloc(1, sizeof *block + size);
    REQUIRE(block != NULL);
    block->older = arena->newest;
    arena->newest = block;
    return block->space;
}

lk_bytes lk_arena_copy(lk_arena *arena, lk_bytes bytes) {
    if (bytes.size == 0) {
        return (lk_bytes){0};
    }
    return (lk_bytes){memcpy(lk_arena_take(arena, bytes.size), bytes.data, bytes.size), bytes.size};
}

lk_bytes lk_arena_name(lk_arena *arena, const char *prefix, size_t number) {
    size_t size = strlen(prefix) + sizeof "18446744073709551615";
    char *text = lk_arena_take(arena, size);
    snprintf(text, size, "%s%zu", prefix, number);
    return lk_bytes_of(text);
}

lk_bytes lk_arena_repeat(lk_arena *arena, char letter, size_t size) {
    return (lk_bytes){memset(lk_arena_take(arena, size), letter, size), size};
}

void lk_arena_release(lk_arena *arena) {
    while (arena->newest != NULL) {
        struct lk_arena_block *block = arena->newest;
        arena->newest = block->older;
        free(block);
    }
}
