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

static void show_picks(const lk_query *query, const lk_part *part, size_t base,
                       const lk_picks *found) {
    const lk_observer *observer = &query->observer;
    for (size_t i = 0; observer->see != NULL && i < found->count; i++) {
        lk_pick pick = found->picks[i];
        if (pick.rank <= query->radius && lk_bit(part->live, base + pick.lane)) {
            lk_entry entry = lk_part_entry(part, base + pick.lane);
            observer->see(observer->context, &entry);
        }
    }
}

typedef struct group {
    lk_pass passes[LK_SIFT_GROUP];
    size_t count;
    lk_sieve_function *pick;
    const void *sieve;
} group;

/* `following` is the next part's first block, or NULL. */
static void sift_part(group *sifting, const lk_part *part, size_t slot,
                      const lk_columns *following) {
    lk_columns unsealed;
    lk_picks picks[LK_SIFT_GROUP];
    while (slot < part->count) {
        size_t block = slot / LK_LANES;
        size_t base = block * LK_LANES;
        size_t from = slot - base;
        size_t end = part->count - base < LK_LANES ? part->count - base : LK_LANES;
        slot = base + end;
        const lk_columns *columns = (const lk_columns *)part->segment->sealed + block;
        if (base >= part->sealed_count) {
            lk_columns_fill(&unsealed, part->rows, end);
            columns = &unsealed;
        }
        const lk_columns *next = slot < part->sealed_count ? columns + 1 : following;
        bool wanted[LK_SIFT_GROUP];
        bool any_wanted = false;
        for (size_t i = 0; i < sifting->count; i++) {
            const lk_pass *pass = &sifting->passes[i];
            wanted[i] =
                pass->ceiling > 0 && part->blocks[block].stored_at >= pass->query->stored_since;
            any_wanted |= wanted[i];
            picks[i].count = 0;
        }
        if (any_wanted) {
            sifting->pick(sifting->sieve, columns, next != NULL ? next : columns, from, end, picks);
        }
        for (size_t i = 0; i < sifting->count; i++) {
            if (wanted[i]) {
                offer_picks(&sifting->passes[i], part, base, from, end, picks[i].picks,
                            picks[i].count);
                show_picks(sifting->passes[i].query, part, base, &picks[i]);
            }
        }
    }
}

void lk_view_sift(const lk_view *view, uint64_t from, lk_query *const *queries, size_t count,
                  lk_sieve_function *pick, const void *sieve) {
    group sifting = {.count = count, .pick = pick, .sieve = sieve};
    for (size_t i = 0; i < count; i++) {
        sifting.passes[i] = lk_pass_begin(queries[i], LK_UNRANKED);
    }
    for (size_t i = lk_view_seek(view, from); i < view->part_count; i++) {
        const lk_part *part = view->parts[i];
        const lk_plane *following =
            i + 1 < view->part_count ? view->parts[i + 1]->segment->sealed : NULL;
        if (part->live_count > 0) {
            sift_part(&sifting, part, lk_part_seek(part, from), (const lk_columns *)following);
        }
    }
    for (size_t i = 0; i < count; i++) {
        lk_nearest_end(queries[i]);
    }
}
