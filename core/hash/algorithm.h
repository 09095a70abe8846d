/* An entry of the registry of hash algorithms: all that other code knows about one. */
#ifndef LOOKALIKE_HASH_ALGORITHM_H
#define LOOKALIKE_HASH_ALGORITHM_H

#include "image/image.h"
#include "index/search.h"

#include <lookalike/algorithms.h>

enum { LK_MAX_SIGNATURE_WORDS = 1024 };

/* The `result` of an algorithm's reducer. */
typedef struct lk_reduction {
    uint64_t *signature;
    uint32_t quality;
    /* For a reducer with `wants_whole_size`: the picture whose rows may come reduced. Zeroed where
     * they cannot. */
    lk_image_info whole;
} lk_reduction;

typedef struct lk_likeness {
    uint32_t distance;
    /* Bits of lk_difference. */
    uint32_t differences;
    /* The distance is past the default threshold, but the two may well be copies. Only
     * verification can make them a match. */
    bool is_doubtful;
} lk_likeness;

/* Receives each live reference that is worth comparing with a query, perhaps more than once. */
typedef struct lk_candidates {
    void (*take)(void *context, size_t query, uint64_t position);
    void *context;
} lk_candidates;

/* Receives once each reference that gets enough votes. It may have been removed. */
typedef struct lk_ballot_box {
    void (*take)(void *context, uint64_t position, uint32_t votes);
    void *context;
} lk_ballot_box;

/* How well the features of two pictures agree. */
typedef struct lk_support {
    /* 0 if they do not match. */
    uint32_t strength;
    /* A bit for each feature of the query that agrees. */
    uint64_t features[LK_MAX_DERIVED_KEYS / 64];
} lk_support;

/* A second source of candidates, by the local features in the rest of a signature. */
typedef struct lk_voter {
    lk_demand (*vote)(const void *prepared, const lk_view *view, lk_signature_source source,
                      uint64_t from, lk_ballot_box box);
    /* A better measure than the votes, in about a microsecond, from the rest as it is stored. */
    lk_support (*support)(const void *prepared, const uint8_t *rest);
} lk_voter;

/* A cheap estimate of the distance to a reference, from the rest of its signature. */
typedef struct lk_estimator {
    /* Of what is prepared from a query: a multiple of 8. */
    size_t bytes;
    void (*prepare)(const uint64_t *signature, void *prepared);
    /* For a matcher with a prefilter, and its prepared `query`. Learns the query's alignment from
     * one member of a cluster of similar references, to use on the others, or returns false. It may
     * succeed only once. */
    bool (*learn)(void *prepared, const void *query, const uint64_t *member);
    /* `rest` is the stored form of the words after the code. The result is at most `bound`. */
    uint32_t (*estimate)(const void *prepared, const uint8_t *rest, uint32_t bound);
} lk_estimator;

/* For an algorithm whose codes only rank references. The best of those are then compared with the
 * query, signature against signature. Nothing here allocates. */
typedef struct lk_matcher {
    /* The size of a prepared query: a multiple of 8. */
    size_t prepared_bytes;
    /* About how long one query takes, the references' share of `prefilter` aside. */
    uint64_t query_ns;
    /* The signature must outlast what is prepared from it. */
    void (*prepare)(const uint64_t *signature, void *prepared);
    /* Calls lk_view_prefilter, for as many queries as that takes. Rank 0 is kept for references
     * with the query's own code. */
    void (*prefilter)(const void *const *prepared, const lk_view *view, uint64_t from,
                      lk_query *const *queries, size_t count);
    /* An approximate matcher has this in place of `prefilter`. */
    lk_demand (*probe)(void *const *prepared, size_t count, const lk_view *view, uint64_t from,
                       lk_candidates candidates);
    const lk_estimator *estimator;
    /* May be NULL. */
    const lk_voter *voter;
    /* The distance is at most the width of a code. */
    lk_likeness (*compare)(void *prepared, const uint64_t *reference);
} lk_matcher;

/* A signature is what is printed, exported and stored: 64-bit words, the first digits first. It
 * begins with the code that the index holds. */
typedef struct lk_algorithm {
    lk_algorithm_id id;
    /* In flags, output and Python. In upper case, it ends the name of the contract's constant. */
    const char *keyword;
    /* For people: the algorithm ("PDQ"), and one of its hashes ("PDQ hash"). */
    const char *name;
    const char *noun;
    /* Stored with each collection. A version's bits never change. */
    uint32_t version;
    size_t signature_words;
    lk_shape shape;
    uint32_t default_threshold;
    /* The loosest grade that makes a duplicate, unless a collection or a request sets one. */
    lk_grade default_accept;

    /* The Python package that makes the same hashes through Pillow, or NULL. Hashes that come from
     * outside are taken to be that package's, and to need compatible decoding. */
    const char *python_package;
    /* Our Python function replaces that package's, so compatible decoding is its default. */
    bool is_drop_in;
    /* It first turns colour into Pillow's grey, so a caller may do that in its place. Its
     * reducer also takes the rows of lk_raster_reduce_padded. */
    bool uses_pillow_grey;
    /* Names of its column in hash lists besides KEYWORD and KEYWORDhash, in lower case and with a
     * space on each side. May be NULL. */
    const char *column_aliases;

    /* About how long reduce_thumbnail takes. */
    uint64_t thumbnail_ns;
    void (*reduce_thumbnail)(const uint8_t *pixels, uint64_t *signature);
    lk_reducer reduce_image;
    bool wants_whole_size;
    /* NULL where the distance is the Hamming distance of the codes. */
    const lk_matcher *matcher;
    /* A faster matcher with slightly lower recall, or NULL. */
    const lk_matcher *approximate_matcher;
    /* The measured chance that two unlike photographs are within `threshold` of each other. */
    double (*pair_chance)(uint32_t threshold);
} lk_algorithm;

/* For code that is about one algorithm in particular. */
extern const lk_algorithm lk_phash_algorithm;
extern const lk_algorithm lk_pdq_algorithm;
extern const lk_algorithm lk_robust_algorithm;
extern const lk_algorithm lk_keypoints_algorithm;

static inline size_t lk_signature_bytes(const lk_algorithm *algorithm) {
    return algorithm->signature_words * sizeof(uint64_t);
}

static inline const lk_matcher *lk_matcher_of(const lk_algorithm *algorithm, bool approximate) {
    return approximate && algorithm->approximate_matcher != NULL ? algorithm->approximate_matcher
                                                                 : algorithm->matcher;
}

/* NULL unless `id` is from 1 to lk_algorithm_count(). */
const lk_algorithm *lk_algorithm_get(uint32_t id);

/* For a caller's choice: an lk_algorithm_id, or 0 for the default. */
const lk_algorithm *lk_algorithm_find(uint32_t id, lk_status *status);

#endif
