/* The sizes of the collections. Clients choose their names, so only the largest become labels. */
#include "service/metrics/sections.h"

enum { MOST_NAMED = 100 };

typedef struct census {
    uint64_t collection_count;
    uint64_t reference_count;
    /* Largest first. The spare place takes the one that falls off the end. */
    const lk_collection_summary *largest[MOST_NAMED + 1];
    size_t named_count;
} census;

/* Of two that are as large, the one counted first stays ahead. */
static void count_collection(census *counted, const lk_collection_summary *collection) {
    counted->collection_count++;
    counted->reference_count += collection->reference_count;
    size_t at = counted->named_count;
    for (; at > 0 && counted->largest[at - 1]->reference_count < collection->reference_count;
         at--) {
        counted->largest[at] = counted->largest[at - 1];
    }
    counted->largest[at] = collection;
    counted->named_count += counted->named_count < MOST_NAMED;
}

static void write_census(FILE *text, const census *counted) {
    lk_write_gauge(text, "lookalike_collections", "How many collections there are.",
                   (double)counted->collection_count);
    lk_write_gauge(text, "lookalike_references", "The references in all collections.",
                   (double)counted->reference_count);
    lk_family family = lk_family_begin(text, "lookalike_collection_references", "gauge",
                                       "The references in each of the 100 largest collections.");
    for (size_t i = 0; i < counted->named_count; i++) {
        const lk_collection_summary *collection = counted->largest[i];
        /* No character that a name may have needs escaping. */
        lk_family_sample(family, collection->reference_count, "collection=\"%.*s\"",
                         (int)collection->name.size, (const char *)collection->name.data);
    }
}

void lk_write_collection_metrics(FILE *text, lk_engine *engine, const lk_caller *caller) {
    lk_job *job = lk_job_create();
    if (job == NULL) {
        return;
    }
    lk_job_request(job)->operation = LK_LIST_COLLECTIONS;
    if (lk_engine_run(engine, job)) {
        const lk_result *list = lk_job_result(job);
        census counted = {0};
        for (size_t i = 0; i < list->collection_count; i++) {
            if (lk_caller_sees(caller, list->collections[i].name)) {
                count_collection(&counted, &list->collections[i]);
            }
        }
        write_census(text, &counted);
    }
    lk_job_destroy(job);
}
