/* Reads the codes of a sifted view, for a search that goes by tables. */
#ifndef LOOKALIKE_INDEX_FETCH_H
#define LOOKALIKE_INDEX_FETCH_H

#include "index/index.h"

/* Starts to bring in what lk_view_live_code will read. Any position will do. */
void lk_view_fetch_code(const lk_view *view, uint64_t position);

/* False if no live reference is at `position`. */
bool lk_view_live_code(const lk_view *view, uint64_t position, uint64_t *code);

/* Copies the codes of up to `limit` live references from position `from` on, back to back, and
 * their positions. Returns how many, which is 0 only if there are none. */
size_t lk_view_next_codes(const lk_view *view, uint64_t from, size_t limit, uint64_t *codes,
                          uint64_t *positions);

#endif
