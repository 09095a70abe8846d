/* Scoring one picture: from its request, through a search, to its verdict. */
#ifndef LOOKALIKE_COLLECTION_SCORE_H
#define LOOKALIKE_COLLECTION_SCORE_H

#include "collection/answer.h"
#include "collection/edit.h"
#include "collection/lookup.h"
#include "collection/reader.h"

#include <lookalike/hash.h>

enum { LK_DEFAULT_TOP_K = 5 };

/* Failures go to the answer's status. */
typedef struct lk_scoring {
    const lk_score_request *request;
    lk_answer *answer;
    lk_lookup lookup;
    /* These, and the lookup's arrays, lie in the scratch buffer. */
    uint64_t *signature;
    uint8_t *stored_signature;
    uint32_t quality;
    uint32_t threshold;
    bool has_digest;
    uint8_t digest[LK_DIGEST_BYTES];

    /* What the search has covered. */
    lk_reader *reader;
    uint64_t searched_end;
    uint64_t rules_version;
    /* It passed over a lease that had run out, and which a later state may have ended in time. */
    bool passed_lease;
    /* It could not read a digest from the store. */
    bool incomplete;
} lk_scoring;

/* The matches that a request asks for. */
static inline size_t lk_top_k(const lk_score_request *request) {
    return request->top_k == 0 || request->top_k > LK_MAX_TOP_K ? LK_DEFAULT_TOP_K : request->top_k;
}

/* About how long the search will take. Any thread may ask. */
uint64_t lk_score_search_ns(lk_collection *collection, const lk_score_request *request);

/* Checks the request and hashes its picture. */
bool lk_scoring_begin(lk_scoring *scoring, const lk_collection *collection,
                      const lk_image_limits *limits, const lk_score_request *request,
                      lk_answer *answer, lk_buffer *scratch);

/* Searches the reader's state for up to LK_MAX_BATCH scorings, in one pass. A search of the
 * published state may then do a share of the building of tables. */
void lk_scorings_search(lk_reader *reader, lk_scoring *const *scorings, size_t count);

/* Brings an earlier search up to date with a later state. */
void lk_scoring_catch_up(lk_scoring *scoring, lk_reader *reader);

/* Writes the verdict and the matches that the search found in the reader's state. */
bool lk_scoring_answer(lk_scoring *scoring, lk_reader *reader);

/* The SHA-256 of the picture, worked out on first use; empty for a hash. */
lk_bytes lk_scoring_digest(lk_scoring *scoring);

/* Does the digest now, in parallel with other jobs, if deciding is likely to need it. */
void lk_scoring_anticipate(lk_scoring *scoring, const lk_reader *reader);

/* Whether the published state that was searched shows that there is nothing to remember. */
bool lk_scoring_only_reads(const lk_scoring *scoring, const lk_reader *reader);

/* Answers from the working state, and remembers the picture if that was asked and it is new.
 * Returns whether the answer is true of the durable state too. */
bool lk_scoring_decide(lk_scoring *scoring, lk_edit *edit);

#endif
