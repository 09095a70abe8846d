/* Holds pictures until all have been read, and gives them back with those to keep first. */
#ifndef LOOKALIKE_DEDUPE_ORDER_H
#define LOOKALIKE_DEDUPE_ORDER_H

#include "base/buffer.h"
#include "image/facts.h"

#include <lookalike/dedupe.h>

/* It starts zeroed. */
typedef struct lk_order {
    lk_buffer held;
    size_t taken;
} lk_order;

/* Takes over a copy that lk_file_copy made, also when it fails for lack of memory. */
bool lk_order_hold(lk_order *order, lk_file *file, uint64_t arrival);

/* Whatever is kept, pictures in trash come last. */
void lk_order_sort(lk_order *order, lk_keep keep);

/* The caller frees the file. NULL at the end. */
lk_file *lk_order_next(lk_order *order, uint64_t *arrival);

void lk_order_release(lk_order *order);

/* Fills in facts from their stored part. They are zeroed if that is empty. */
void lk_facts_of(lk_bytes stored, lk_image_facts *facts);

/* Negative if the left file, of the stored facts and size given, holds more than the right one. */
int lk_compare_holdings(lk_bytes left_facts, uint64_t left_size, lk_bytes right_facts,
                        uint64_t right_size);

#endif
