/* Scoring one picture: from its request, through a search and grading, to its verdict. */
#ifndef LOOKALIKE_COLLECTION_SCORE_H
#define LOOKALIKE_COLLECTION_SCORE_H

#include "collection/answer.h"
#include "collection/edit.h"
#include "collection/fetch.h"
#include "collection/shortlist.h"

#include <lookalike/hash.h>

enum { LK_DEFAULT_TOP_K = 5 };

/* How much a thread may spend on one picture's verifying. It never changes the answer. */
typedef enum lk_effort {
    /* Microseconds, on coarse levels that are in memory: a network thread, or the serial stage. */
    LK_BRIEF_EFFORT,
    /* A millisecond, on coarse levels: a worker, whose batch is waiting. */
    LK_MODERATE_EFFORT,
    LK_FULL_EFFORT,
} lk_effort;

/* What looking ahead expects of a picture's turn. A new one has its sketch ready. */
typedef enum lk_outlook { LK_NO_OUTLOOK, LK_LIKELY_NEW, LK_LIKELY_COPY } lk_outlook;

/* A picture's grade against an earlier one of its stream, found before that one is a reference. */
typedef struct lk_foresight {
    /* The earlier one's, until the two have been verified. */
    lk_bytes sketch;
    /* Gets the grade, and then the position, when the collection had had so many undoings. */
    lk_candidate candidate;
    bool is_stored;
    uint64_t undoings;
    /* Another that follows the same picture. */
    struct lk_foresight *next;
} lk_foresight;

/* Failures go to the answer's status. It starts zeroed, and keeps its two buffers between uses. */
typedef struct lk_scoring {
    const lk_score_request *request;
    lk_answer *answer;
    lk_lookup lookup;
    /* These, and the lookup's arrays, lie in the scratch buffer. */
    uint64_t *signature;
    uint8_t *stored_signature;
    uint32_t quality;
    bool has_digest;
    uint8_t digest[LK_DIGEST_BYTES];

    /* What the search has covered. */
    lk_reader *reader;
    uint64_t searched_end;
    uint64_t rules_version;
    /* It passed over a lease that had run out, and which a later state may have ended in time. */
    bool passed_lease;
    /* It could not read a digest from the store, or has been told to forget. */
    bool incomplete;
    /* It has had a turn at the working state, which then had this epoch and so many undoings. */
    bool had_turn;
    uint64_t epoch;
    uint64_t undoings;

    lk_grading_terms terms;
    lk_verdict verdict;
    /* Its candidates keep changing, so it is to settle for what it knows. */
    bool hurried;
    /* Without any, the lookup's list is the answer, and all within the threshold grade alike. */
    bool has_candidates;
    lk_shortlist shortlist;
    lk_graded graded;
    /* The answer lists no reference at or after this position. */
    uint64_t listed_end;

    /* Of a thumbnail or an image: nothing, its coarse level, or the whole. */
    lk_buffer sketch;
    bool sketch_is_whole;
    /* If it is NEW, its sketch is to be stored. */
    bool keeps_sketch;
    /* A committed reference has the sketch of this very file, which may be borrowed. */
    bool has_twin;
    bool sketch_is_borrowed;
    uint64_t twin;

    lk_outlook outlook;
    lk_foresight foresight;
    /* Those of later jobs, which want the position that this picture gets. */
    lk_foresight *followers;
} lk_scoring;

/* The matches that a request asks for. */
static inline size_t lk_top_k(const lk_score_request *request) {
    return request->top_k == 0 || request->top_k > LK_MAX_TOP_K ? LK_DEFAULT_TOP_K : request->top_k;
}

static inline bool lk_has_picture(const lk_score_request *request) {
    return request->picture.form != LK_PICTURE_HASH || request->sketch.size > 0;
}

static inline lk_bytes lk_scoring_sketch(const lk_scoring *scoring) {
    return scoring->request->picture.form == LK_PICTURE_HASH
               ? scoring->request->sketch
               : (lk_bytes){scoring->sketch.data, scoring->sketch.size};
}

/* About how long the search will take. Any thread may ask. */
uint64_t lk_score_search_ns(lk_collection *collection, const lk_score_request *request);

/* Checks the request and hashes its picture, unless that is a file which the collection holds. */
bool lk_scoring_begin(lk_scoring *scoring, lk_collection *collection,
                      const lk_score_request *request, lk_answer *answer, lk_buffer *scratch);

/* Searches the reader's state for up to LK_MAX_BATCH scorings, in one pass. A search of the
 * published state may then do a share of the building of tables. */
void lk_scorings_search(lk_reader *reader, lk_scoring *const *scorings, size_t count);

/* Brings an earlier search up to date with a later state. */
void lk_scoring_catch_up(lk_scoring *scoring, lk_reader *reader);

/* Forgets all about references, so that the next state need not be a later one. */
void lk_scoring_forget(lk_scoring *scoring);

/* Finds the verdict in the state that was searched, and makes the sketch if that is to be stored.
 * False if it failed, needs more effort, or found the reader outdated. */
bool lk_scoring_grade(lk_scoring *scoring, lk_reader *reader, lk_effort effort);

/* The part of lk_scoring_grade that needs no state. */
bool lk_scoring_examine(lk_scoring *scoring, lk_fetcher *fetcher, lk_effort effort);

/* Writes the verdict and the matches that grading found in the reader's state. */
bool lk_scoring_answer(lk_scoring *scoring, lk_reader *reader);

/* The SHA-256 of the picture, worked out on first use; empty for a hash. */
lk_bytes lk_scoring_digest(lk_scoring *scoring);

/* Does the digest now, in parallel with other jobs, if deciding is likely to need it. */
void lk_scoring_anticipate(lk_scoring *scoring, const lk_reader *reader);

/* Whether the published state that was graded shows that there is nothing to remember. */
bool lk_scoring_only_reads(const lk_scoring *scoring, const lk_reader *reader);

/* Answers from the working state, and remembers the picture if that was asked and it is new. If it
 * `gives_way`, it does not store a picture that has candidates. */
lk_turn lk_scoring_decide(lk_scoring *scoring, lk_edit *edit, bool gives_way);

enum { LK_FORERUNNERS = 16 };

/* One look along the jobs of a stream that wait for their turn. */
typedef struct lk_lookahead {
    /* Whether to search the working state too, which costs each a second search. */
    bool searches;
    /* The latest that are likely to be stored. */
    lk_scoring *forerunners[LK_FORERUNNERS];
    size_t count;
} lk_lookahead;

/* Whether its turn met a new candidate that is too far back to have been a forerunner. */
bool lk_scoring_has_distant_candidate(const lk_scoring *scoring);

/* Takes those jobs in order, and finds what each one's turn is likely to need verified: a copy
 * among the forerunners, or candidates in the working state. Returns whether there is any. */
bool lk_scoring_look_ahead(lk_scoring *scoring, lk_edit *edit, lk_lookahead *ahead);

/* On any thread, does the work that LK_TURN_UNVERIFIED or lk_scoring_look_ahead left. */
void lk_scoring_verify(lk_scoring *scoring, lk_collection *collection);

#endif
