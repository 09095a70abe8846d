/* The candidates of one picture, kept up to date from one state to the next. */
#include "collection/matching.h"

#include <stdlib.h>

enum { SMALL_CROWD = 64, MOST_DOUBTFUL = 3, MOST_LEADERS = 2, KEPT_BYTES = 32 * 1024 };

static int by_position(const void *left, const void *right) {
    uint64_t first = ((const lk_candidate *)left)->position;
    uint64_t second = ((const lk_candidate *)right)->position;
    return (first > second) - (first < second);
}

/* `found` has its position, its distance and how it was found. */
static bool add(lk_shortlist *list, const lk_shortlisting *from, lk_candidate found) {
    lk_index_entry entry;
    lk_view_find(from->view, found.position, &entry);
    lk_metadata metadata = lk_metadata_unpack(from->lookup->algorithm, &entry);
    found.verifiable = from->verifies && metadata.has_sketch;
    found.unidentified = from->has_bytes && metadata.has_digest &&
                         (found.distance == 0 || found.distance == LK_UNMEASURED);
    found.fingerprint = metadata.fingerprint;
    return lk_buffer_append(&list->items, &found, sizeof found);
}

static bool add_nearest(lk_shortlist *list, const lk_shortlisting *from) {
    const lk_lookup *lookup = from->lookup;
    for (size_t i = 0, known = lk_lookup_known(lookup);
         i < known && lk_neighbour_distance(lookup->nearest[i]) <= from->threshold; i++) {
        lk_candidate found = {.position = lk_neighbour_position(lookup->nearest[i]),
                              .distance = (uint16_t)lk_neighbour_distance(lookup->nearest[i]),
                              .differences = (uint8_t)lk_lookup_differences(lookup, i),
                              .decisive = lk_lookup_is_decisive(lookup, i),
                              .listable = true};
        if (!add(list, from, found)) {
            return false;
        }
    }
    return true;
}

/* The nearest, and after those a few leaders. The very nearest counts as one. */
static bool add_doubtful(lk_shortlist *list, const lk_shortlisting *from) {
    const lk_lookup *lookup = from->lookup;
    size_t known = from->verifies && lookup->matcher != NULL ? lk_lookup_known(lookup) : 0;
    for (size_t i = 0, added = 0; i < known && added < MOST_DOUBTFUL + MOST_LEADERS; i++) {
        if (!lk_lookup_is_doubtful(lookup, from->threshold, i)) {
            continue;
        }
        bool is_leader = added == 0 || lk_lookup_is_leader(lookup, i);
        if (added >= MOST_DOUBTFUL && !is_leader) {
            continue;
        }
        added++;
        lk_candidate found = {.position = lk_neighbour_position(lookup->nearest[i]),
                              .distance = (uint16_t)lk_neighbour_distance(lookup->nearest[i]),
                              .doubtful = true,
                              .leader = is_leader};
        if (!add(list, from, found)) {
            return false;
        }
    }
    return true;
}

static bool add_gathered(lk_shortlist *list, const lk_shortlisting *from, const lk_neighbour *found,
                         size_t count) {
    bool measured = from->lookup->matcher == NULL;
    for (size_t i = 0; i < count; i++) {
        uint32_t distance = measured ? lk_neighbour_distance(found[i]) : LK_UNMEASURED;
        if (!add(list, from,
                 (lk_candidate){.position = lk_neighbour_position(found[i]),
                                .distance = (uint16_t)distance,
                                .decisive = measured,
                                .listable = measured,
                                .gathered = true})) {
            return false;
        }
    }
    list->gathered_end = lk_view_end(from->view);
    return true;
}

/* A crowd that is not verified matters only for the reference with the same bytes. */
static uint32_t crowd_radius(const lk_shortlisting *from) {
    return from->verifies ? from->threshold : 0;
}

static bool gather(lk_shortlist *list, const lk_shortlisting *from, lk_status *status) {
    const lk_lookup *lookup = from->lookup;
    uint64_t start = list->gathered_end;
    /* A matcher's search is too expensive to try twice. */
    if (!from->patient || lookup->matcher == NULL ||
        lk_view_end(from->view) < start + SMALL_CROWD) {
        lk_neighbour found[SMALL_CROWD];
        size_t count =
            lk_lookup_gather(lookup, from->members, start, crowd_radius(from), found, SMALL_CROWD);
        if (count < SMALL_CROWD) {
            return add_gathered(list, from, found, count) || lk_fail_memory(status);
        }
    }
    if (!from->patient) {
        return false;
    }
    lk_neighbour *found = malloc((LK_LARGEST_CROWD + 1) * sizeof *found);
    if (found == NULL) {
        return lk_fail_memory(status);
    }
    size_t count = lk_lookup_gather(lookup, from->members, start, crowd_radius(from), found,
                                    LK_LARGEST_CROWD + 1);
    list->overflowed |= count > LK_LARGEST_CROWD && from->verifies;
    bool added = add_gathered(list, from, found, count - (count > LK_LARGEST_CROWD));
    free(found);
    return added || lk_fail_memory(status);
}

/* Leaves each candidate what has been learnt of it, and its place in a crowd that still stands. */
static void forget_how_found(lk_shortlist *list, const lk_shortlisting *from, bool crowded) {
    lk_candidate *items = lk_shortlist_items(list);
    size_t count = lk_shortlist_count(list);
    for (size_t i = 0; crowded && i < count; i++) {
        if (items[i].gathered && !from->is_live(from->context, items[i].position)) {
            items[i].gathered = false;
            list->departures++;
        }
    }
    if (!crowded || list->departures > LK_PRUNING_SLACK || list->gathered_end == 0) {
        *list = (lk_shortlist){.items = list->items, .verifies = from->verifies};
    }
    for (size_t i = 0; i < count; i++) {
        items[i].gathered &= list->gathered_end != 0;
        items[i].decisive = items[i].gathered && from->lookup->matcher == NULL;
        items[i].listable = items[i].decisive;
        items[i].doubtful = items[i].leader = false;
        items[i].is_old = true;
    }
}

static void absorb(lk_candidate *kept, lk_candidate other) {
    if (other.is_old) {
        lk_candidate old = other;
        other = *kept;
        *kept = old;
    }
    kept->decisive |= other.decisive;
    kept->listable |= other.listable;
    kept->gathered |= other.gathered;
    kept->doubtful |= other.doubtful;
    kept->leader |= other.leader;
    if (kept->distance == LK_UNMEASURED) {
        kept->distance = other.distance;
        kept->differences = other.differences;
    }
}

/* Joins the entries of each position, and drops those that are no longer found. */
static void merge(lk_shortlist *list) {
    lk_candidate *items = lk_shortlist_items(list);
    size_t count = lk_shortlist_count(list);
    if (count > 1) {
        qsort(items, count, sizeof *items, by_position);
    }
    size_t kept = 0;
    for (size_t i = 0; i < count;) {
        lk_candidate joined = items[i++];
        for (; i < count && items[i].position == joined.position; i++) {
            absorb(&joined, items[i]);
        }
        items[kept] = joined;
        kept += joined.listable || joined.gathered || joined.doubtful;
    }
    list->items.size = kept * sizeof *items;
    list->shuffled = false;
}

bool lk_shortlist_update(lk_shortlist *list, const lk_shortlisting *from, lk_status *status) {
    if (list->verifies != from->verifies) {
        lk_shortlist_clear(list);
    }
    bool crowded = from->gathers && lk_lookup_is_crowded(from->lookup, crowd_radius(from));
    forget_how_found(list, from, crowded);
    if ((crowded && !gather(list, from, status)) ||
        !((add_nearest(list, from) && add_doubtful(list, from)) || lk_fail_memory(status))) {
        return false;
    }
    merge(list);
    return true;
}

void lk_candidate_measure(lk_candidate *candidate, const lk_lookup *lookup,
                          const uint64_t *signature) {
    lk_likeness likeness = lookup->matcher->compare(lookup->prepared, signature);
    candidate->distance = (uint16_t)likeness.distance;
    candidate->differences = (uint8_t)likeness.differences;
}

/* Thousands of jobs may wait for their turn, and each would hold room for its whole crowd. */
static void shrink(lk_buffer *items) {
    lk_buffer smaller = {0};
    if (items->capacity > KEPT_BYTES && items->size < items->capacity / 4 &&
        lk_buffer_append(&smaller, items->data, items->size)) {
        lk_buffer_release(items);
        *items = smaller;
    }
}

lk_graded lk_shortlist_grade(lk_shortlist *list, const lk_grading_terms *terms,
                             const lk_examiner *examiner, bool regardless) {
    if (list->shuffled) {
        merge(list);
    }
    size_t count = lk_shortlist_count(list);
    bool pruned = lk_prune_candidates(lk_shortlist_items(list), &count, terms, examiner);
    if (!pruned && !regardless) {
        return (lk_graded){.unfinished = true};
    }
    list->items.size = count * sizeof(lk_candidate);
    list->shuffled = true;
    shrink(&list->items);
    lk_graded graded = lk_grade_candidates(lk_shortlist_items(list), count, terms, examiner);
    graded.unfinished |= !pruned;
    graded.cut_short |= (list->overflowed || !pruned) && !graded.duplicate;
    return graded;
}

static bool is_graded(const lk_shortlist *list, const lk_graded *graded, lk_neighbour entry) {
    for (size_t i = 0; i < graded->count; i++) {
        if (lk_shortlist_items(list)[i].position == lk_neighbour_position(entry)) {
            return true;
        }
    }
    return false;
}

bool lk_shortlist_match(const lk_shortlist *list, const lk_graded *graded, const lk_lookup *lookup,
                        const lk_grading_terms *terms, size_t index, lk_candidate *match) {
    if (index < graded->count) {
        *match = lk_shortlist_items(list)[index];
        match->distance = match->doubtful ? (uint16_t)terms->threshold : match->distance;
        return true;
    }
    for (size_t at = 0, listed = graded->count; index < terms->top_k && at < lookup->count; at++) {
        lk_neighbour entry = lookup->nearest[at];
        bool is_listed =
            lk_neighbour_distance(entry) <= terms->threshold ||
            (lk_lookup_is_doubtful(lookup, terms->threshold, at) && is_graded(list, graded, entry));
        if (!is_listed && listed++ == index) {
            return lk_plain_match(lookup, terms, LK_GRADE_UNVERIFIED, at, match);
        }
    }
    return false;
}
