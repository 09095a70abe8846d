/* Reads the codes of a sifted view, for a search that goes by tables. */
#ifndef LOOKALIKE_INDEX_FETCH_H
#define LOOKALIKE_INDEX_FETCH_H

#include "index/index.h"

enum { LK_CODES_FETCHED = 64 };

/* Copies the codes at up to LK_CODES_FETCHED positions, back to back, so that their cache misses
 * overlap. Returns a bit for each position that has a live reference; the others get no code. */
uint64_t lk_view_live_codes(const lk_view *view, const uint64_t *positions, size_t count,
                            uint64_t *codes);

/* Copies the codes of up to `limit` live references from position `from` on, back to back, and
 * their positions. Returns how many, which is 0 only if there are none. */
size_t lk_view_next_codes(const lk_view *view, uint64_t from, size_t limit, uint64_t *codes,
                          uint64_t *positions);

#endif
