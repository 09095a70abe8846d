/* Finds the references that pass the first three steps of probes.h: in a view's runs by their
 * tables, and among the newer ones by their keys. Cache misses bound its speed. */
#include "robust/probing.h"

#include "index/fetch.h"
#include "kernels/inline.h"

enum {
    STARTS_AHEAD = 24,
    BUCKETS_AHEAD = 10,
    MOST_HITS = 32,
    CODES_AT_ONCE = 128,
    /* To probe one run; to make one reference's keys; and to try those for one query. */
    RUN_NS = 40000,
    KEYS_NS = 48,
    TRIAL_NS = 10,
};

_Static_assert(sizeof(lk_listing) == 8 && offsetof(lk_listing, filter) == 4, "a listing is a pair");

/* ---- What the tables hold ---- */

static lk_layout lay_out(const lk_shape *shape, uint64_t references) {
    (void)shape;
    (void)references;
    return (lk_layout){LK_ROBUST_KEYS, LK_PATTERN_KEY_BITS, .sharing_bits = 1};
}

static void derive(const lk_shape *shape, lk_layout layout, const uint64_t *codes, size_t count,
                   lk_keyed *keyed) {
    for (size_t i = 0; i < count; i++) {
        lk_keyed keys[LK_ROBUST_KEYS];
        lk_robust_keys(codes + i * shape->code_words, keys);
        for (size_t table = 0; table < LK_ROBUST_KEYS; table++) {
            keyed[table * count + i] =
                (lk_keyed){keys[table].key & ((1U << layout.key_bits) - 1), keys[table].filter};
        }
    }
}

/* A query takes as long as listing hundreds of references does, so runs are few and often made. */
const lk_keying lk_robust_keying = {.lay_out = lay_out,
                                    .derive = derive,
                                    .derive_ns = KEYS_NS / LK_ROBUST_KEYS,
                                    .least_references = 200,
                                    .growth = 80};

/* ---- Probing a run ---- */

/* A listing that has passed its probe's test. */
typedef struct hit {
    uint64_t position;
    size_t probe;
} hit;

typedef struct probing {
    const lk_kernels *kernels;
    const lk_view *view;
    uint64_t from;
    lk_candidates candidates;
    size_t query;
    const lk_robust_probes *probes;
    /* They wait, so that their codes are fetched together. */
    hit hits[MOST_HITS];
    size_t hit_count;
} probing;

/* Many probes may find one reference, and only one of them speaks for it. */
static bool is_candidate(const lk_robust_probes *probes, size_t probe, const uint64_t *code) {
    if (!lk_robust_probe_fits(probes, probe, code)) {
        return false;
    }
    lk_keyed keys[LK_ROBUST_KEYS];
    lk_robust_keys(code, keys);
    return lk_robust_find_probe(probes, code, keys) == probe;
}

static void settle_hits(probing *search) {
    for (const hit *each = search->hits; each < search->hits + search->hit_count; each++) {
        uint64_t code[LK_MAP_WORD];
        if (lk_view_live_code(search->view, each->position, code) &&
            is_candidate(search->probes, each->probe, code)) {
            search->candidates.take(search->candidates.context, search->query, each->position);
        }
    }
    search->hit_count = 0;
}

static void sift_bucket(probing *search, const lk_run *run, lk_bucket bucket, size_t probe) {
    lk_filter_test test = lk_robust_probe_test(search->probes, probe);
    for (size_t at = 0; at < bucket.count; at++) {
        at += search->kernels->find_passing(&bucket.listings[at].offset, bucket.count - at, &test);
        if (at == bucket.count) {
            return;
        }
        uint64_t position = run->first + bucket.listings[at].offset;
        if (bucket.listings[at].offset != LK_NOBODY && position >= search->from) {
            if (search->hit_count == MOST_HITS) {
                settle_hits(search);
            }
            lk_view_fetch_code(search->view, position);
            search->hits[search->hit_count++] = (hit){position, probe};
        }
    }
}

/* A fixed number of fetches, since a loop's end would often be mistaken. */
LK_INLINE void fetch_bucket(lk_bucket bucket) {
    enum { LINE_LISTINGS = 8, MOST_LINES = 5 };
    for (size_t line = 0; line < MOST_LINES; line++) {
        size_t at = line * LINE_LISTINGS;
        __builtin_prefetch(bucket.listings + (at < bucket.count ? at : bucket.count - 1));
    }
}

static void probe_run(probing *search, const lk_run *run) {
    const lk_robust_probes *probes = search->probes;
    /* In a small run most buckets are empty, and a branch on that would often be mistaken too. */
    uint16_t filled[LK_MOST_PROBES] = {0};
    size_t count = 0;
    for (size_t i = 0; i < probes->count; i++) {
        if (i + STARTS_AHEAD < probes->count) {
            lk_run_fetch(run, probes->keys[i + STARTS_AHEAD]);
        }
        filled[count] = (uint16_t)i;
        count += lk_run_bucket(run, probes->keys[i]).count > 0;
    }
    for (size_t i = 0; i < count; i++) {
        if (i + BUCKETS_AHEAD < count) {
            fetch_bucket(lk_run_bucket(run, probes->keys[filled[i + BUCKETS_AHEAD]]));
        }
        sift_bucket(search, run, lk_run_bucket(run, probes->keys[filled[i]]), filled[i]);
    }
}

/* ---- Trying each reference ---- */

static void try_codes(const probing *search, const uint64_t *codes, const uint64_t *positions,
                      const lk_keyed *keys, size_t count) {
    const lk_robust_probes *probes = search->probes;
    uint16_t marked[CODES_AT_ONCE * LK_ROBUST_KEYS];
    size_t marked_count = 0;
    for (size_t i = 0; i < count * LK_ROBUST_KEYS; i++) {
        marked[marked_count] = (uint16_t)i;
        marked_count += lk_robust_may_have_key(probes, keys[i].key);
    }
    size_t taken = count;
    for (size_t i = 0; i < marked_count; i++) {
        size_t reference = marked[i] / LK_ROBUST_KEYS;
        if (reference != taken && lk_robust_probe_for_key(probes, codes + reference * LK_MAP_WORD,
                                                          keys[marked[i]]) < probes->count) {
            search->candidates.take(search->candidates.context, search->query,
                                    positions[reference]);
            taken = reference;
        }
    }
}

/* Returns how many references there were. */
static uint64_t try_rest(probing *search, uint64_t from, void *const *prepared, size_t queries) {
    uint64_t codes[CODES_AT_ONCE * LK_MAP_WORD];
    uint64_t positions[CODES_AT_ONCE];
    lk_keyed keys[CODES_AT_ONCE * LK_ROBUST_KEYS];
    uint64_t total = 0;
    for (size_t count;
         (count = lk_view_next_codes(search->view, from, CODES_AT_ONCE, codes, positions)) > 0;
         from = positions[count - 1] + 1) {
        for (size_t i = 0; i < count; i++) {
            lk_robust_keys(codes + i * LK_MAP_WORD, keys + i * LK_ROBUST_KEYS);
        }
        for (search->query = 0; search->query < queries; search->query++) {
            search->probes = prepared[search->query];
            try_codes(search, codes, positions, keys, count);
        }
        total += count;
    }
    return total;
}

/* ---- The whole ---- */

static uint64_t trial_ns(uint64_t references, size_t queries) {
    return references * (KEYS_NS + queries * TRIAL_NS);
}

lk_demand lk_robust_probe(void *const *prepared, size_t count, const lk_view *view, uint64_t from,
                          lk_candidates candidates) {
    probing search = {
        .kernels = lk_kernels_brief(), .view = view, .from = from, .candidates = candidates};
    lk_demand demand = {0};
    lk_cover cover = lk_view_cover(view);
    for (size_t i = 0; i < cover.count; i++) {
        for (search.query = 0; from < cover.runs[i]->end && search.query < count; search.query++) {
            search.probes = prepared[search.query];
            probe_run(&search, cover.runs[i]);
            settle_hits(&search);
            demand.probed_runs++;
        }
    }
    uint64_t tried = try_rest(&search, from > cover.end ? from : cover.end, prepared, count);
    lk_cover_release(&cover);
    demand.spent_ns = demand.probed_runs * RUN_NS + trial_ns(tried, count);
    demand.worth_ns =
        trial_ns(lk_view_count(view), count) * lk_tables_terms(lk_view_tables(view))->scan_weight;
    return demand;
}
