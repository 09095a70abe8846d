/* The inverted index of features, by multi-probe LSH. A feature of the query votes for a reference
 * that has a feature with one of its probes' keys, and with nearly the same bits after the key. The
 * votes are the same from the tables as from a scan. Cache misses bound its speed. */
#include "keypoints/internal.h"

enum {
    /* A table's key is the start of a feature's. The filter holds the 32 bits after the shortest.
     */
    LEAST_TABLE_KEY_BITS = 16,
    COMPARED_BITS = LEAST_TABLE_KEY_BITS + 32 - LK_FEATURE_KEY_BITS,
    MOST_DIFFERING_BITS = 8,
    LEAST_VOTES = 4,

    /* To probe one run, to try one reference without tables, and to make one key. */
    RUN_NS = 60000,
    TRIAL_NS = 900,
    KEY_NS = 1,
};

static uint32_t filter_of(uint64_t canonical) {
    return (uint32_t)(canonical >> (32 - LEAST_TABLE_KEY_BITS));
}

/* For two features with one key, by the bits that differ in their filters. */
static uint8_t votes_for(uint32_t differing) {
    static const uint8_t VOTES[MOST_DIFFERING_BITS + 1] = {4, 4, 4, 4, 3, 2, 2, 1, 1};
    uint32_t bits = lk_count_ones(differing);
    return bits <= MOST_DIFFERING_BITS ? VOTES[bits] : 0;
}

/* A feature gives a reference the votes of its best match there. Returns how many more that is. */
static uint8_t cast_votes(uint8_t *cast, uint8_t votes) {
    uint8_t more = votes > *cast ? (uint8_t)(votes - *cast) : 0;
    *cast += more;
    return more;
}

/* ---- Probes ---- */

void lk_feature_probes_fill(const uint64_t *signature, lk_feature_probes *probes) {
    probes->count = lk_feature_count(signature[LK_CANVAS_WORD]) * LK_VARIANTS;
    memset(probes->bitmap, 0, sizeof probes->bitmap);
    memset(probes->buckets, (uint8_t)LK_NO_PROBE, sizeof probes->buckets);
    for (size_t probe = probes->count; probe-- > 0;) {
        probes->canonical[probe] =
            lk_canonical(lk_read_variant(signature, probe / LK_VARIANTS, probe % LK_VARIANTS));
        uint32_t key = lk_feature_key(probes->canonical[probe]);
        uint32_t bit = lk_spread_key(key, LK_PROBE_BITMAP_BITS);
        uint16_t *bucket = &probes->buckets[lk_spread_key(key, LK_PROBE_BUCKET_BITS)];
        probes->bitmap[bit / 64] |= UINT64_C(1) << bit % 64;
        probes->next[probe] = *bucket;
        *bucket = (uint16_t)probe;
    }
}

/* ---- What the tables hold ---- */

/* About a bucket for every four postings. */
static lk_table_layout choose_layout(const lk_shape *shape, uint64_t references) {
    (void)shape;
    uint32_t bits = LEAST_TABLE_KEY_BITS;
    while (bits < LK_FEATURE_KEY_BITS && UINT64_C(4) << bits < references * LK_MAX_FEATURES) {
        bits++;
    }
    return (lk_table_layout){.table_count = 1, .key_bits = bits};
}

static size_t derive_from_rest(lk_table_layout layout, const uint8_t *rest, lk_table_key *keys) {
    size_t count = lk_feature_count(lk_stored_word(rest, LK_CANVAS_WORD));
    for (size_t i = 0; i < count; i++) {
        uint64_t canonical = lk_canonical(lk_stored_word(rest, LK_DESCRIPTOR_WORD + i));
        keys[i] =
            (lk_table_key){(uint32_t)(canonical >> (64 - layout.key_bits)), filter_of(canonical)};
    }
    return count;
}

const lk_key_scheme lk_feature_key_scheme = {.choose_layout = choose_layout,
                                             .derive_from_rest = derive_from_rest,
                                             .most_keys = LK_MAX_FEATURES,
                                             .derive_ns = KEY_NS,
                                             .least_references = 100,
                                             .growth = 12};

/* ---- Scanning ---- */

/* Only the first probe of a key votes, so that a repeated glyph or pattern counts once. */
static uint32_t count_votes(const lk_feature_probes *probes, const uint8_t *rest) {
    uint8_t cast[LK_MAX_FEATURES] = {0};
    uint32_t total = 0;
    for (size_t i = 0, count = lk_feature_count(lk_stored_word(rest, LK_CANVAS_WORD)); i < count;
         i++) {
        uint64_t canonical = lk_canonical(lk_stored_word(rest, LK_DESCRIPTOR_WORD + i));
        size_t probe = lk_first_probe(probes, lk_feature_key(canonical));
        if (probe != LK_NO_PROBE) {
            total += cast_votes(&cast[probe / LK_VARIANTS],
                                votes_for(filter_of(canonical ^ probes->canonical[probe])));
        }
    }
    return total;
}

/* Returns how many references there were. */
static uint64_t scan(const lk_feature_probes *probes, const lk_view *view,
                     lk_signature_source source, uint64_t from, lk_ballot_box box) {
    uint64_t count = 0;
    for (lk_index_entry entry; lk_view_next(view, from, &entry); from = entry.position + 1) {
        uint32_t votes = count_votes(probes, lk_signature_rest(source, entry.position));
        if (votes >= LEAST_VOTES) {
            box.take(box.context, entry.position, votes);
        }
        count++;
    }
    return count;
}

/* ---- Probing a run ---- */

/* What is left of one probe's bucket. */
typedef struct cursor {
    const lk_posting *at;
    uint32_t left;
    uint32_t probe;
} cursor;

/* Votes are counted for this many consecutive positions at a time, newest first. */
enum { WINDOW = 1 << 15, FETCH_AHEAD = 16 };

typedef struct tally {
    uint16_t votes;
    /* The last feature that voted, from 1, and its votes. */
    uint16_t feature;
    uint8_t cast;
} tally;

typedef struct election {
    const lk_kernels *kernels;
    const lk_feature_probes *probes;
    /* The first probe of each key. */
    uint16_t voters[LK_MAX_FEATURE_PROBES];
    size_t voter_count;
    cursor cursors[LK_MAX_FEATURE_PROBES];
    size_t cursor_count;
    /* By age within the window. They are zero between windows. */
    tally tallies[WINDOW];
    uint16_t tallied[WINDOW];
} election;

/* Moves to the next posting that earns a vote, if there is one. */
static bool seek(const election *poll, cursor *bucket) {
    uint32_t filter = filter_of(poll->probes->canonical[bucket->probe]);
    lk_filter_test test = {
        .bits = filter, .strong = UINT32_MAX, .most_weight = MOST_DIFFERING_BITS};
    for (;; bucket->at++, bucket->left--) {
        size_t skipped = poll->kernels->find_passing(&bucket->at->offset, bucket->left, &test);
        bucket->at += skipped;
        bucket->left -= (uint32_t)skipped;
        if (bucket->left == 0 || bucket->at->offset == LK_EMPTY_POSTING) {
            return false;
        }
        if ((bucket->at->filter ^ filter) >> COMPARED_BITS == 0) {
            return true;
        }
    }
}

static uint32_t bucket_of(const election *poll, const lk_run *run, size_t voter) {
    return (uint32_t)(poll->probes->canonical[poll->voters[voter]] >> (64 - run->layout.key_bits));
}

static void open_cursors(election *poll, const lk_run *run) {
    size_t count = 0;
    for (size_t i = 0; i < poll->voter_count; i++) {
        if (i + FETCH_AHEAD < poll->voter_count) {
            lk_run_prefetch(run, bucket_of(poll, run, i + FETCH_AHEAD));
        }
        lk_posting_list list = lk_run_bucket(run, bucket_of(poll, run, i));
        poll->cursors[count] = (cursor){list.postings, (uint32_t)list.count, poll->voters[i]};
        count += list.count > 0;
    }
    poll->cursor_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (i + FETCH_AHEAD < count) {
            const cursor *later = &poll->cursors[i + FETCH_AHEAD];
            __builtin_prefetch(later->at);
            __builtin_prefetch(later->at + later->left - 1);
        }
        cursor bucket = poll->cursors[i];
        if (seek(poll, &bucket)) {
            poll->cursors[poll->cursor_count++] = bucket;
        }
    }
}

/* Cursors are in order of feature, so a feature's votes for one reference come together. Returns
 * how many references got any. */
static size_t tally_window(election *poll, uint32_t newest) {
    size_t tallied = 0;
    size_t still_open = 0;
    for (size_t i = 0; i < poll->cursor_count; i++) {
        cursor bucket = poll->cursors[i];
        uint16_t feature = (uint16_t)(bucket.probe / LK_VARIANTS + 1);
        uint32_t filter = filter_of(poll->probes->canonical[bucket.probe]);
        bool is_open = true;
        while (is_open && newest - bucket.at->offset < WINDOW) {
            uint16_t age = (uint16_t)(newest - bucket.at->offset);
            tally *held = &poll->tallies[age];
            if (held->votes == 0) {
                poll->tallied[tallied++] = age;
            }
            held->cast = held->feature == feature ? held->cast : 0;
            held->feature = feature;
            held->votes += cast_votes(&held->cast, votes_for(bucket.at->filter ^ filter));
            bucket.at++;
            bucket.left--;
            is_open = seek(poll, &bucket);
        }
        poll->cursors[still_open] = bucket;
        still_open += is_open;
    }
    poll->cursor_count = still_open;
    return tallied;
}

static void probe_run(election *poll, const lk_run *run, uint64_t from, lk_ballot_box box) {
    open_cursors(poll, run);
    while (poll->cursor_count > 0) {
        uint32_t newest = 0;
        for (size_t i = 0; i < poll->cursor_count; i++) {
            uint32_t offset = poll->cursors[i].at->offset;
            newest = offset > newest ? offset : newest;
        }
        if (run->first + newest < from) {
            return;
        }
        for (size_t i = 0, count = tally_window(poll, newest); i < count; i++) {
            tally *held = &poll->tallies[poll->tallied[i]];
            uint64_t position = run->first + newest - poll->tallied[i];
            if (held->votes >= LEAST_VOTES && position >= from) {
                box.take(box.context, position, held->votes);
            }
            *held = (tally){0};
        }
    }
}

/* Returns how many runs it probed. */
static uint64_t probe_runs(const lk_feature_probes *probes, const lk_run_set *run_set,
                           uint64_t from, lk_ballot_box box) {
    election poll;
    poll.kernels = lk_kernels_brief();
    poll.probes = probes;
    poll.voter_count = 0;
    memset(poll.tallies, 0, sizeof poll.tallies);
    for (size_t probe = 0; probe < probes->count; probe++) {
        poll.voters[poll.voter_count] = (uint16_t)probe;
        poll.voter_count +=
            lk_first_probe(probes, lk_feature_key(probes->canonical[probe])) == probe;
    }
    uint64_t probed = 0;
    for (size_t i = 0; i < run_set->count; i++) {
        if (from < run_set->runs[i]->end) {
            probe_run(&poll, run_set->runs[i], from, box);
            probed++;
        }
    }
    return probed;
}

/* ---- The search ---- */

lk_demand lk_features_vote(const lk_feature_probes *probes, const lk_view *view,
                           lk_signature_source source, uint64_t from, lk_ballot_box box) {
    lk_demand demand = {.source = source};
    lk_run_set run_set = lk_view_runs(view);
    if (from < run_set.end) {
        demand.probed_runs = probe_runs(probes, &run_set, from, box);
        from = run_set.end;
    }
    lk_run_set_release(&run_set);
    demand.spent_ns =
        demand.probed_runs * RUN_NS + scan(probes, view, source, from, box) * TRIAL_NS;
    demand.saving_ns =
        lk_view_count(view) * TRIAL_NS * lk_tables_options(lk_view_tables(view))->scan_weight;
    return demand;
}
