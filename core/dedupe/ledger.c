#include "dedupe/ledger.h"

#include "base/text.h"
#include "dedupe/file.h"
#include "dedupe/path_id.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The marks that tell ids apart are "#" and 16 hex digits, and an id may get two. */
enum { MARK_BYTES = 17 };

/* A shared collection may hold copies of one picture, as after `add`, and the nearest of them need
 * not be the one that this run keeps. */
enum { SHARED_MATCHES = 32 };

/* One call of the judge. */
typedef struct hearing {
    lk_score_request *requests;
    lk_case **cases;
    size_t count;
    lk_status failure;
} hearing;

bool lk_ledger_open(lk_ledger *ledger, const lk_dedupe_options *options, lk_status *status) {
    ledger->only_compares = options->against_count > 0;
    ledger->threshold = options->settings.threshold;
    ledger->approximate = options->approximate;
    if (options->judge != NULL) {
        ledger->judge = *options->judge;
        return true;
    }
    ledger->local = lk_local_judge_open(&options->settings, options->jobs, &ledger->judge, status);
    return ledger->local != NULL;
}

static bool keep(lk_map *map, lk_bytes key, const lk_file *file, lk_status *status) {
    lk_kept *kept = lk_map_add(map, key, sizeof *kept + file->path.size + 1);
    if (kept == NULL) {
        return lk_fail_memory(status);
    }
    kept->stamp = file->stamp;
    kept->archive_size = file->archive.size;
    memcpy(kept->path, file->path.data, file->path.size);
    return true;
}

static bool is_featureless(const lk_file *file) {
    return file->quality < LK_LEAST_QUALITY;
}

/* ---- Ids ---- */

static char *next_id(lk_ledger *ledger) {
    char id[24];
    (void)snprintf(id, sizeof id, "%" PRIx64, ++ledger->last_id);
    return strdup(id);
}

static void write_mark(char *mark, lk_bytes source) {
    uint8_t digest[LK_SHA256_BYTES];
    lk_digest(source, digest);
    mark[0] = '#';
    for (size_t i = 0; i < MARK_BYTES / 2; i++) {
        (void)snprintf(mark + 1 + 2 * i, 3, "%02x", digest[i]);
    }
}

/* One that would be too long keeps its start, and gets a mark. The id has room for one more. */
static char *id_of_location(lk_bytes location) {
    lk_buffer id = {0};
    if (!lk_append_path_id(&id, location) || lk_buffer_extend(&id, MARK_BYTES + 1) == NULL) {
        lk_buffer_release(&id);
        return NULL;
    }
    size_t size = id.size - (MARK_BYTES + 1);
    id.data[size] = '\0';
    if (size > LK_MAX_ID_BYTES - MARK_BYTES) {
        size = LK_MAX_ID_BYTES - 2 * MARK_BYTES;
        while (lk_utf8_length(id.data + size, 4) == 0) {
            size--;
        }
        write_mark((char *)id.data + size, location);
    }
    return (char *)id.data;
}

bool lk_ledger_add_reference(lk_ledger *ledger, const lk_file *file, lk_status *status) {
    if (is_featureless(file)) {
        return file->sha256.size == 0 || lk_map_find(&ledger->featureless, file->sha256) != NULL ||
               keep(&ledger->featureless, file->sha256, file, status);
    }
    /* A repeated hash would lose every tie, and only slow each search. */
    uint8_t digest[LK_SHA256_BYTES];
    lk_digest(file->hash, digest);
    lk_bytes key = {digest, sizeof digest};
    if (lk_map_find(&ledger->hashes, key) != NULL) {
        return true;
    }
    char *id = next_id(ledger);
    bool added = id != NULL && lk_map_add(&ledger->hashes, key, 0) != NULL
                     ? keep(&ledger->kept, lk_bytes_of(id), file, status) &&
                           lk_local_judge_put(ledger->local, lk_bytes_of(id), file->hash, status)
                     : lk_fail_memory(status);
    free(id);
    return added;
}

/* ---- Asking the judge ---- */

/* One block holds the matches and their ids. False when out of memory. */
static bool copy_farther(lk_case *answered, const lk_match *matches, size_t count) {
    size_t size = count * sizeof *matches;
    for (size_t i = 0; i < count; i++) {
        size += matches[i].id.size;
    }
    if (count == 0 || (answered->farther = malloc(size)) == NULL) {
        return count == 0;
    }
    uint8_t *next = (uint8_t *)(answered->farther + count);
    for (size_t i = 0; i < count; i++) {
        lk_bytes id = matches[i].id;
        answered->farther[i] = (lk_match){.id = {next, id.size},
                                          .distance = matches[i].distance,
                                          .differences = matches[i].differences};
        next = id.size > 0 ? mempcpy(next, id.data, id.size) : next;
    }
    answered->farther_count = count;
    return true;
}

static void take_answer(void *context, size_t index, const lk_result *result) {
    hearing *heard = context;
    lk_case *answered = heard->cases[index];
    if (result->status.code == LK_ALREADY_EXISTS && !answered->is_id_taken) {
        answered->is_id_taken = true;
    } else if (result->status.code != LK_OK) {
        heard->failure = heard->failure.code != LK_OK ? heard->failure : result->status;
    } else if (result->score.verdict != LK_VERDICT_DUPLICATE || result->score.match_count == 0) {
        answered->finding.verdict = LK_VERDICT_NEW;
    } else {
        const lk_match *match = &result->score.matches[0];
        answered->finding.verdict = LK_VERDICT_DUPLICATE;
        answered->finding.distance = match->distance;
        answered->finding.differences = match->differences;
        answered->match_id =
            strndup(match->id.size > 0 ? (const char *)match->id.data : "", match->id.size);
        if (answered->match_id == NULL ||
            !copy_farther(answered, match + 1, result->score.match_count - 1)) {
            lk_fail_memory(&heard->failure);
        }
    }
}

static void add_request(const lk_ledger *ledger, hearing *heard, lk_case *asked) {
    heard->cases[heard->count] = asked;
    heard->requests[heard->count++] =
        (lk_score_request){.id = lk_bytes_of(asked->id),
                           .picture = {LK_PICTURE_HASH, asked->file->hash},
                           .top_k = ledger->local != NULL ? 1 : SHARED_MATCHES,
                           .max_distance = ledger->threshold,
                           .has_max_distance = true,
                           .remember = !ledger->only_compares,
                           .approximate = ledger->approximate};
}

static bool hear(const lk_ledger *ledger, hearing *heard, lk_status *status) {
    if (heard->count > 0 && !ledger->judge.score(ledger->judge.context, heard->requests,
                                                 heard->count, take_answer, heard, status)) {
        return false;
    }
    heard->count = 0;
    if (heard->failure.code != LK_OK) {
        *status = heard->failure;
    }
    return heard->failure.code == LK_OK;
}

static bool ask_first(lk_ledger *ledger, hearing *heard, lk_case *cases, size_t count,
                      lk_status *status) {
    for (lk_case *asked = cases; asked < cases + count; asked++) {
        asked->finding.file = asked->file;
        if (asked->file->status.code == LK_OK && !is_featureless(asked->file)) {
            asked->id =
                ledger->local != NULL ? next_id(ledger) : id_of_location(asked->file->location);
            if (asked->id == NULL) {
                return lk_fail_memory(status);
            }
            add_request(ledger, heard, asked);
        }
    }
    return hear(ledger, heard, status);
}

/* A location may be the id of an earlier picture that lay there. The mark comes from the hash, so a
 * rerun asks the same. */
static bool ask_again(const lk_ledger *ledger, hearing *heard, lk_case *cases, size_t count,
                      lk_status *status) {
    for (lk_case *asked = cases; asked < cases + count; asked++) {
        if (asked->is_id_taken) {
            write_mark(asked->id + strlen(asked->id), asked->file->hash);
            add_request(ledger, heard, asked);
        }
    }
    return hear(ledger, heard, status);
}

/* ---- Settling ---- */

static void name_original(lk_case *duplicate, const lk_kept *original) {
    duplicate->original = original;
    duplicate->finding.verdict = LK_VERDICT_DUPLICATE;
    duplicate->finding.duplicate_of =
        lk_bytes_of(original != NULL ? original->path : duplicate->match_id);
}

static bool settle_featureless(lk_ledger *ledger, lk_case *settled, lk_status *status) {
    const lk_kept *original = lk_map_find(&ledger->featureless, settled->file->sha256);
    if (original != NULL) {
        name_original(settled, original);
        return true;
    }
    settled->finding.verdict = LK_VERDICT_FEATURELESS;
    return ledger->only_compares ||
           keep(&ledger->featureless, settled->file->sha256, settled->file, status);
}

/* An imported list may name a file by a relative path. */
static bool leads_to(const char *id, const lk_file *file) {
    char *location = lk_locate(id);
    bool leads = location != NULL && lk_bytes_equal(lk_bytes_of(location), file->location);
    free(location);
    return leads || lk_bytes_equal(lk_bytes_of(id), file->path);
}

/* Whether a shared collection's match is this same file, as it was stored at another time. */
static bool matches_itself(const lk_ledger *ledger, const lk_case *settled) {
    lk_bytes match = lk_bytes_of(settled->match_id);
    size_t size = strlen(settled->id) - (settled->is_id_taken ? MARK_BYTES : 0);
    bool is_own =
        match.size >= size && memcmp(match.data, settled->id, size) == 0 &&
        (match.size == size || (match.size == size + MARK_BYTES && match.data[size] == '#'));
    return ledger->local == NULL && (is_own || leads_to(settled->match_id, settled->file));
}

/* Names the nearest match that this run has kept so far, if there is one. */
static bool name_kept_match(const lk_ledger *ledger, lk_case *settled) {
    const lk_kept *original = lk_map_find(&ledger->kept, lk_bytes_of(settled->match_id));
    for (size_t i = 0; original == NULL && i < settled->farther_count; i++) {
        const lk_match *match = &settled->farther[i];
        if ((original = lk_map_find(&ledger->kept, match->id)) != NULL) {
            settled->finding.distance = match->distance;
            settled->finding.differences = match->differences;
        }
    }
    if (original != NULL) {
        name_original(settled, original);
    }
    return original != NULL;
}

static bool settle(lk_ledger *ledger, lk_case *settled, lk_status *status) {
    lk_finding *finding = &settled->finding;
    if (settled->file->status.code != LK_OK) {
        return true;
    }
    if (is_featureless(settled->file)) {
        return settle_featureless(ledger, settled, status);
    }
    if (finding->verdict == LK_VERDICT_DUPLICATE) {
        if (name_kept_match(ledger, settled) || !matches_itself(ledger, settled)) {
            return true;
        }
        /* Once it has been edited, what is near the stored hash need not be near the file. */
        bool is_unchanged = finding->distance == 0;
        *finding = (lk_finding){.file = settled->file, .verdict = LK_VERDICT_NEW};
        return !is_unchanged ||
               keep(&ledger->kept, lk_bytes_of(settled->match_id), settled->file, status);
    }
    /* An archive can hold one name twice, which a judge takes for a request that was sent again. */
    const lk_kept *namesake = lk_map_find(&ledger->kept, lk_bytes_of(settled->id));
    if (namesake != NULL) {
        name_original(settled, namesake);
        return true;
    }
    return ledger->only_compares ||
           keep(&ledger->kept, lk_bytes_of(settled->id), settled->file, status);
}

bool lk_ledger_judge(lk_ledger *ledger, lk_case *cases, size_t count, lk_status *status) {
    hearing heard = {.requests = malloc((count + 1) * sizeof(lk_score_request)),
                     .cases = malloc((count + 1) * sizeof(lk_case *))};
    bool judged = heard.requests != NULL && heard.cases != NULL;
    if (!judged) {
        lk_fail_memory(status);
    }
    judged = judged && ask_first(ledger, &heard, cases, count, status) &&
             ask_again(ledger, &heard, cases, count, status);
    free(heard.requests);
    free(heard.cases);
    for (size_t i = 0; judged && i < count; i++) {
        judged = settle(ledger, &cases[i], status);
    }
    for (size_t i = 0; judged && i < count; i++) {
        if (cases[i].finding.verdict == LK_VERDICT_DUPLICATE && cases[i].original == NULL) {
            name_original(&cases[i], lk_map_find(&ledger->kept, lk_bytes_of(cases[i].match_id)));
        }
    }
    return judged;
}

void lk_ledger_release(lk_ledger *ledger) {
    lk_local_judge_close(ledger->local);
    lk_map_release(&ledger->kept);
    lk_map_release(&ledger->featureless);
    lk_map_release(&ledger->hashes);
}

void lk_case_release(lk_case *released) {
    free(released->file);
    free(released->id);
    free(released->match_id);
    free(released->farther);
    *released = (lk_case){0};
}
