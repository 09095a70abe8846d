/* Grades a scoring's candidates: brings their pictures to the verifier, as far as this thread may
 * spend time on that. What it learns stays in the shortlist, so another thread can carry on. */
#include "collection/operations.h"
#include "hash/hash.h"

#include <stdlib.h>
#include <string.h>

enum {
    BRIEF_NS = 20000,
    MODERATE_NS = 1000000,
    /* About what each step takes. */
    RANK_NS = 500,
    THUMBNAIL_DIGEST_NS = 3000,
    THUMBNAILS_SAME_NS = 2500,
    THUMBNAILS_GRADE_NS = 250000,
    STORE_READ_NS = 10000,
    MEASURE_NS = 50000,
};

lk_bytes lk_scoring_digest(lk_scoring *scoring) {
    if (lk_picture_is_hash(scoring->request->picture)) {
        return (lk_bytes){0};
    }
    if (!scoring->has_digest) {
        lk_digest(scoring->request->picture.bytes, scoring->digest);
        scoring->has_digest = true;
    }
    return (lk_bytes){scoring->digest, LK_DIGEST_BYTES};
}

typedef struct examining {
    lk_scoring *scoring;
    const lk_picture_source *source;
    lk_effort effort;
    uint64_t spent_ns;
    lk_fetcher fetcher;
    lk_subject query;
    bool query_is_open;
    bool has_verified;
    /* The memory that it has reserved. */
    size_t room;
    /* The candidate that is being verified, and its whole sketch once that is needed. */
    uint64_t position;
    lk_bytes coarse;
    lk_subject reference;
    lk_buffer whole;
    lk_keypoint_pair keypoints;
} examining;

static lk_status *status_of(const examining *work) {
    return work->fetcher.status;
}

static bool is_full(const examining *work) {
    return work->effort == LK_FULL_EFFORT;
}

static bool afford(examining *work, uint64_t cost_ns) {
    work->spent_ns += cost_ns;
    uint64_t allowed_ns = work->effort == LK_BRIEF_EFFORT ? BRIEF_NS : MODERATE_NS;
    return is_full(work) ||
           work->spent_ns + work->fetcher.store_reads * STORE_READ_NS <= allowed_ns;
}

/* Gives a candidate a grade that was found elsewhere. Measuring would replace its differences. */
static void learn(lk_candidate *candidate, uint8_t grade, uint8_t differences) {
    if (candidate->verifiable && candidate->distance != LK_UNMEASURED) {
        candidate->grade = grade;
        candidate->differences = differences;
    }
}

/* ---- Keypoints ---- */

static bool has_keypoints(const examining *work) {
    return work->scoring->lookup.algorithm == &lk_keypoints_algorithm;
}

/* NULL for any other algorithm. */
static const lk_keypoint_pair *keypoints_with(examining *work, const uint64_t *reference) {
    work->keypoints =
        lk_keypoint_pair_of(work->scoring->signature, reference,
                            work->fetcher.collection->decoding == LK_DECODING_COMPATIBLE);
    return has_keypoints(work) ? &work->keypoints : NULL;
}

static bool fetch_keypoints(examining *work, const lk_candidate *candidate, uint64_t *signature) {
    return !has_keypoints(work) ||
           lk_fetch_signature(&work->fetcher, candidate->position, signature);
}

/* ---- The query ---- */

/* A reference that was made from the same file has the sketch that decoding would give. */
static void borrow_sketch(examining *work) {
    lk_scoring *scoring = work->scoring;
    lk_fetcher fetcher = {.collection = work->fetcher.collection, .status = &(lk_status){0}};
    scoring->sketch_is_borrowed =
        lk_fetch_sketch(&fetcher, scoring->same_file, LK_WHOLE_SKETCH, &scoring->sketch);
    scoring->sketch_is_whole = scoring->sketch_is_borrowed;
    scoring->sketch.size = scoring->sketch_is_borrowed ? scoring->sketch.size : 0;
}

static bool open_image(examining *work) {
    lk_scoring *scoring = work->scoring;
    if (scoring->has_same_file && scoring->sketch.size == 0) {
        borrow_sketch(work);
    }
    if (scoring->sketch_is_borrowed) {
        lk_subject_of_sketch(&work->query, lk_scoring_sketch(scoring));
        return true;
    }
    return lk_collection_open_image(work->fetcher.collection, scoring->request->picture.bytes,
                                    lk_scoring_digest(scoring).data, &work->room, &work->query,
                                    status_of(work)) &&
           (scoring->sketch.size > 0 ||
            lk_subject_coarse(&work->query, &scoring->sketch, status_of(work)));
}

static bool open_query(examining *work) {
    const lk_score_request *request = work->scoring->request;
    if (work->query_is_open) {
        return true;
    }
    if (request->picture.form == LK_PICTURE_THUMBNAIL) {
        lk_subject_of_thumbnail(&work->query, request->picture.bytes.data);
    } else if (lk_picture_is_hash(request->picture)) {
        lk_subject_of_sketch(&work->query, request->sketch);
    } else if (!is_full(work) || !open_image(work)) {
        return false;
    }
    return work->query_is_open = true;
}

static bool make_sketch(examining *work) {
    lk_scoring *scoring = work->scoring;
    if (scoring->sketch_is_whole || lk_picture_is_hash(scoring->request->picture)) {
        return true;
    }
    if (!open_query(work)) {
        return false;
    }
    if (!scoring->sketch_is_borrowed) {
        scoring->sketch.size = 0;
        scoring->sketch_is_whole =
            lk_subject_sketch(&work->query, &scoring->sketch, status_of(work));
    }
    return scoring->sketch_is_whole;
}

/* ---- An examiner of stored sketches ---- */

typedef struct ranking {
    const lk_subject *query;
    lk_candidate *candidate;
} ranking;

static void rank_against(void *context, lk_bytes coarse) {
    const ranking *pair = context;
    lk_subject reference;
    lk_subject_of_coarse(&reference, coarse, (lk_fine_source){0});
    lk_candidate_rank(pair->candidate, pair->query, &reference);
}

static bool rank(void *context, lk_candidate *candidate) {
    examining *work = context;
    const lk_collection *collection = work->fetcher.collection;
    /* An image's coarse level is kept, so that ranking never decodes it twice. */
    bool is_kept = work->scoring->sketch.size > 0;
    if (!afford(work, RANK_NS) || (!is_kept && !open_query(work))) {
        return false;
    }
    lk_subject kept;
    if (is_kept) {
        lk_subject_of_coarse(&kept, lk_scoring_sketch(work->scoring), (lk_fine_source){0});
    }
    ranking pair = {is_kept ? &kept : &work->query, candidate};
    /* Ranking is bound by memory bandwidth, so a cached level is compared without a copy. */
    lk_coarse_key key = {collection->serial, candidate->position, LK_CACHED_COARSE};
    if (lk_coarse_cache_visit(collection->cache, key, rank_against, &pair)) {
        return true;
    }
    uint8_t space[LK_MAX_COARSE_BYTES];
    lk_bytes coarse;
    if (!lk_fetch_coarse(&work->fetcher, candidate->position, space, &coarse)) {
        return false;
    }
    rank_against(&pair, coarse);
    return true;
}

static void make_room(examining *work, const lk_subject *subject) {
    lk_collection_make_room(work->fetcher.collection, subject->width, subject->height, &work->room);
}

static bool fetch_fine(void *context, lk_bytes *fine, lk_status *status) {
    examining *work = context;
    if (!is_full(work)) {
        return false;
    }
    make_room(work, &work->reference);
    lk_buffer *whole = &work->whole;
    whole->size = 0;
    if (!(lk_buffer_append(whole, work->coarse.data, work->coarse.size) ||
          lk_fail_memory(status)) ||
        !lk_fetch_sketch(&work->fetcher, work->position, LK_FINE_PART, whole)) {
        return false;
    }
    *fine = (lk_bytes){whole->data + work->coarse.size, whole->size - work->coarse.size};
    return true;
}

static bool verify(void *context, lk_candidate *candidate, bool fully) {
    examining *work = context;
    uint8_t space[LK_MAX_COARSE_BYTES];
    uint64_t signature[LK_MAX_SIGNATURE_WORDS];
    lk_bytes coarse;
    if (!(work->scoring->terms.coarse_only || is_full(work)) ||
        !afford(work, fully ? THUMBNAILS_GRADE_NS : THUMBNAILS_SAME_NS) || !open_query(work) ||
        !lk_fetch_coarse(&work->fetcher, candidate->position, space, &coarse) ||
        (fully && !fetch_keypoints(work, candidate, signature))) {
        return false;
    }
    if (!work->scoring->terms.coarse_only) {
        make_room(work, &work->query);
    }
    lk_subject_of_coarse(&work->reference, coarse, (lk_fine_source){fetch_fine, work});
    work->position = candidate->position;
    work->coarse = coarse;
    bool verified =
        lk_candidate_verify(candidate, &work->query, &work->reference,
                            fully ? keypoints_with(work, signature) : NULL, fully, status_of(work));
    lk_subject_close(&work->reference);
    work->has_verified = true;
    return verified;
}

static bool measure(void *context, lk_candidate *candidate) {
    examining *work = context;
    uint64_t signature[LK_MAX_SIGNATURE_WORDS];
    if (!afford(work, MEASURE_NS) ||
        !lk_fetch_signature(&work->fetcher, candidate->position, signature)) {
        return false;
    }
    lk_candidate_measure(candidate, &work->scoring->lookup, signature);
    return true;
}

/* ---- An examiner of the caller's pictures, whose keys are stored as coarse levels ---- */

static bool rank_by_source(void *context, lk_candidate *candidate) {
    examining *work = context;
    const lk_picture_source *source = work->source;
    uint8_t space[LK_MAX_COARSE_BYTES];
    lk_bytes key;
    if (!is_full(work) || !lk_fetch_coarse(&work->fetcher, candidate->position, space, &key)) {
        return false;
    }
    lk_bytes coarse;
    if (!work->query_is_open &&
        source->coarse(source->context, work->scoring->request->sketch, &coarse)) {
        lk_subject_of_coarse(&work->query, coarse, (lk_fine_source){0});
        work->query_is_open = true;
    }
    if (work->query_is_open && source->coarse(source->context, key, &coarse)) {
        lk_subject reference;
        lk_subject_of_coarse(&reference, coarse, (lk_fine_source){0});
        lk_candidate_rank(candidate, &work->query, &reference);
    } else {
        candidate->ranked = candidate->may_be_same = true;
        candidate->rank = UINT32_MAX;
    }
    return true;
}

static void compare_by_source(examining *work, lk_bytes key, const uint64_t *signature,
                              lk_candidate *candidate) {
    const lk_picture_source *source = work->source;
    lk_comparison comparison = {0};
    if (source->compare(source->context, work->scoring->request->sketch, key,
                        keypoints_with(work, signature), &comparison)) {
        candidate->grade = (uint8_t)comparison.grade;
        candidate->differences = (uint8_t)comparison.differences;
    } else {
        candidate->grade = LK_GRADE_UNVERIFIED;
    }
}

static bool verify_by_source(void *context, lk_candidate *candidate, bool fully) {
    examining *work = context;
    uint8_t space[LK_MAX_COARSE_BYTES];
    lk_bytes key;
    uint64_t signature[LK_MAX_SIGNATURE_WORDS];
    (void)fully;
    if (!is_full(work) || !lk_fetch_coarse(&work->fetcher, candidate->position, space, &key) ||
        !fetch_keypoints(work, candidate, signature)) {
        return false;
    }
    compare_by_source(work, key, signature, candidate);
    return true;
}

/* ---- A picture that is not yet a reference ---- */

static void grade_early(examining *work) {
    lk_early_grade *early_grade = &work->scoring->early_grade;
    if (work->source != NULL) {
        compare_by_source(work, early_grade->sketch, early_grade->signature,
                          &early_grade->candidate);
    } else if (open_query(work)) {
        lk_subject_of_sketch(&work->reference, early_grade->sketch);
        make_room(work, &work->query);
        make_room(work, &work->reference);
        (void)lk_candidate_verify(&early_grade->candidate, &work->query, &work->reference,
                                  keypoints_with(work, early_grade->signature), true,
                                  status_of(work));
        lk_subject_close(&work->reference);
    }
    early_grade->sketch = (lk_bytes){0};
}

static void use_early_grade(lk_scoring *scoring) {
    const lk_early_grade *early_grade = &scoring->early_grade;
    if (!early_grade->is_stored || early_grade->rollbacks != scoring->rollbacks ||
        early_grade->candidate.grade == 0) {
        return;
    }
    lk_candidate *items = lk_shortlist_items(&scoring->shortlist);
    for (size_t i = 0; i < lk_shortlist_count(&scoring->shortlist); i++) {
        if (items[i].position == early_grade->candidate.position) {
            learn(&items[i], early_grade->candidate.grade, early_grade->candidate.differences);
        }
    }
}

/* ---- Equal bytes ---- */

static bool identify(examining *work, lk_candidate *candidate) {
    lk_scoring *scoring = work->scoring;
    bool is_thumbnail = scoring->request->picture.form == LK_PICTURE_THUMBNAIL;
    /* Verifying two equal thumbnails costs less than a digest. */
    if (is_thumbnail && candidate->verifiable) {
        return true;
    }
    if (!scoring->has_digest &&
        !(is_thumbnail ? afford(work, THUMBNAIL_DIGEST_NS) : is_full(work))) {
        return false;
    }
    (void)lk_scoring_digest(scoring);
    const uint8_t *digest = scoring->digest;
    if (candidate->fingerprint != lk_fingerprint(digest)) {
        return true;
    }
    uint8_t stored[LK_DIGEST_BYTES];
    if (!afford(work, RANK_NS) || !lk_fetch_digest(&work->fetcher, candidate->position, stored) ||
        (candidate->distance == LK_UNMEASURED && !measure(work, candidate))) {
        return false;
    }
    candidate->identical = candidate->distance == 0 && memcmp(stored, digest, sizeof stored) == 0;
    return true;
}

static bool identify_all(examining *work) {
    lk_shortlist *list = &work->scoring->shortlist;
    lk_candidate *items = lk_shortlist_items(list);
    for (size_t i = 0; i < lk_shortlist_count(list); i++) {
        if (items[i].unidentified && !identify(work, &items[i])) {
            return false;
        }
        items[i].unidentified = false;
    }
    return true;
}

/* ---- Cached grades of a repeated file ---- */

/* A committed reference never changes, so nor does its grade against another. */
typedef struct known_grade {
    uint64_t position;
    uint8_t grade;
    uint8_t differences;
} known_grade;

enum { MOST_KNOWN = LK_MAX_COARSE_BYTES / sizeof(known_grade) };

static lk_coarse_key key_of_grades(const examining *work) {
    return (lk_coarse_key){work->fetcher.collection->serial, work->scoring->same_file,
                           LK_CACHED_GRADES};
}

static int by_position(const void *left, const void *right) {
    uint64_t first = ((const known_grade *)left)->position;
    uint64_t second = ((const known_grade *)right)->position;
    return (first > second) - (first < second);
}

static void recall_grades(examining *work) {
    known_grade known[MOST_KNOWN];
    size_t count = lk_coarse_cache_get(work->fetcher.collection->cache, key_of_grades(work),
                                       (uint8_t *)known) /
                   sizeof *known;
    lk_candidate *items = lk_shortlist_items(&work->scoring->shortlist);
    for (size_t i = 0; count > 0 && i < lk_shortlist_count(&work->scoring->shortlist); i++) {
        const known_grade *found = bsearch(&(known_grade){.position = items[i].position}, known,
                                           count, sizeof *known, by_position);
        if (found != NULL) {
            learn(&items[i], found->grade, found->differences);
        }
    }
}

static void keep_grades(const examining *work) {
    known_grade known[MOST_KNOWN] = {0};
    size_t count = 0;
    const lk_candidate *items = lk_shortlist_items(&work->scoring->shortlist);
    for (size_t i = 0; count < MOST_KNOWN && i < lk_shortlist_count(&work->scoring->shortlist);
         i++) {
        if (items[i].grade != 0) {
            known[count++] = (known_grade){items[i].position, items[i].grade, items[i].differences};
        }
    }
    qsort(known, count, sizeof *known, by_position);
    if (count > 0) {
        lk_coarse_cache_put(work->fetcher.collection->cache, key_of_grades(work),
                            (lk_bytes){(const uint8_t *)known, count * sizeof *known});
    }
}

/* ---- Grading a scoring ---- */

static bool grade(examining *work) {
    lk_scoring *scoring = work->scoring;
    bool identified = identify_all(work);
    if (!identified && !scoring->last_attempt) {
        return false;
    }
    bool shares_grades = scoring->has_same_file && !work->fetcher.uncommitted;
    if (shares_grades) {
        recall_grades(work);
    }
    if (work->fetcher.uncommitted) {
        use_early_grade(scoring);
    }
    lk_examiner examiner = work->source != NULL
                               ? (lk_examiner){rank_by_source, measure, verify_by_source, work}
                               : (lk_examiner){rank, measure, verify, work};
    lk_graded graded =
        lk_shortlist_grade(&scoring->shortlist, &scoring->terms, &examiner, scoring->last_attempt);
    if (shares_grades && work->has_verified) {
        keep_grades(work);
    }
    graded.cut_short |= !identified && !graded.duplicate;
    scoring->graded = graded;
    if (scoring->verdict != LK_VERDICT_FEATURELESS) {
        scoring->verdict = graded.duplicate ? LK_VERDICT_DUPLICATE : LK_VERDICT_NEW;
    }
    return (!graded.unfinished || scoring->last_attempt) && status_of(work)->code == LK_OK;
}

bool lk_scoring_examine(lk_scoring *scoring, lk_fetcher *fetcher, lk_effort effort) {
    examining work = {.scoring = scoring,
                      .source = fetcher->collection->pictures,
                      .effort = effort,
                      .fetcher = *fetcher};
    work.fetcher.avoids_store = effort == LK_BRIEF_EFFORT;
    lk_collection_own_decodes(fetcher->collection);
    if (scoring->early_grade.sketch.size > 0) {
        grade_early(&work);
    }
    bool finished = !scoring->has_candidates || grade(&work);
    /* On its last attempt it must find its sketch ready, whatever its verdict turns out to be. */
    bool may_be_new =
        scoring->verdict == LK_VERDICT_NEW || (scoring->last_attempt && is_full(&work));
    finished = finished && (!scoring->keeps_sketch || !may_be_new || make_sketch(&work));
    lk_subject_close(&work.query);
    lk_buffer_release(&work.whole);
    lk_collection_free_room(fetcher->collection, work.room);
    fetcher->gone = work.fetcher.gone;
    return finished;
}
