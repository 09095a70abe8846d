#include "index/sift.h"

#include "index/block.h"
#include "index/offer.h"

/* While the query has room for unranked references, it is offered every lane. */
static void offer_picks(lk_pass *pass, const lk_part *part, size_t base, size_t from, size_t end,
                        const lk_pick *picks, size_t count) {
    size_t next = 0;
    for (size_t lane = from; lane < end && pass->ceiling > LK_UNRANKED; lane++) {
        bool picked = next < count && picks[next].lane == lane;
        lk_pass_offer(pass, part, base + lane, picked ? picks[next++].rank : LK_UNRANKED);
    }
    for (; next < count; next++) {
        if (picks[next].rank < pass->ceiling) {
            lk_pass_offer(pass, part, base + picks[next].lane, picks[next].rank);
        }
    }
}

static void sift_part(lk_pass *pass, const lk_part *part, const lk_shape *shape, size_t slot,
                      lk_sieve_function *pick, const void *sieve) {
    lk_columns unsealed;
    lk_pick picks[LK_LANES];
    while (slot < part->count && pass->ceiling > 0) {
        size_t block = slot / LK_LANES;
        size_t base = block * LK_LANES;
        size_t from = slot - base;
        size_t end = part->count - base < LK_LANES ? part->count - base : LK_LANES;
        slot = base + end;
        if (part->blocks[block].stored_at < pass->query->stored_since) {
            continue;
        }
        const lk_columns *columns = (const lk_columns *)lk_part_block(part, shape, block);
        if (base >= part->sealed_count) {
            lk_columns_fill(&unsealed, part->rows, end);
            columns = &unsealed;
        }
        const lk_columns *next = slot < part->sealed_count ? columns + 1 : columns;
        size_t count = pick(sieve, columns, next, from, end, picks);
        offer_picks(pass, part, base, from, end, picks, count);
    }
}

void lk_view_sift(const lk_view *view, uint64_t from, lk_query *query, lk_sieve_function *pick,
                  const void *sieve) {
    lk_pass pass = lk_pass_begin(query, LK_UNRANKED);
    for (size_t i = lk_view_seek(view, from); i < view->part_count; i++) {
        const lk_part *part = view->parts[i];
        if (part->live_count > 0) {
            sift_part(&pass, part, &view->shape, lk_part_seek(part, from), pick, sieve);
        }
    }
    lk_nearest_end(query);
}
