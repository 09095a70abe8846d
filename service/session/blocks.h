/* Memory that one thread takes and gives back, so that steady traffic allocates none. */
#ifndef LOOKALIKE_SERVICE_SESSION_BLOCKS_H
#define LOOKALIKE_SERVICE_SESSION_BLOCKS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { LK_BLOCK_CLASSES = 96 };

typedef struct lk_block {
    struct lk_block *next;
    size_t capacity;
    size_t used;
    uint32_t size_class;
    /* It was already spare when lk_blocks_age last looked. */
    bool stale;
    _Alignas(max_align_t) uint8_t bytes[];
} lk_block;

/* Zeroed, it is empty, and keeps nothing. */
typedef struct lk_blocks {
    lk_block *spare[LK_BLOCK_CLASSES];
    size_t spare_bytes;
    size_t most_spare_bytes;
    /* It lasts for one message. A block that it has to allocate would not be asked for again where
     * it is given back, so it is freed there. */
    bool temporary;
} lk_blocks;

/* An unused block with room for `size` bytes, or NULL. */
lk_block *lk_blocks_take(lk_blocks *blocks, size_t size);

/* Gives back a block and those that follow it. Accepts NULL. */
void lk_blocks_give(lk_blocks *blocks, lk_block *first);

/* Frees the blocks that have been spare since it was last called, so twice frees all. */
void lk_blocks_age(lk_blocks *blocks);

#endif
