/* The kept set: scores batches of pictures against those kept so far, and turns the results into
 * findings. This is greedy leader clustering: a picture that matches no kept one is kept. */
#include "base/base.h"
#include "dedupe/internal.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A suffix that tells ids apart is "#" and 16 hex digits. An id may get two. */
enum { SUFFIX_BYTES = 17 };

/* A shared collection may hold copies of one picture, as after `add`, and the nearest of them need
 * not be the one that this run keeps. */
enum { SHARED_MATCHES = 32 };

/* The requests of one call to a scorer. */
typedef struct request_list {
    lk_score_request *requests;
    lk_batch_entry **entries;
    size_t count;
    lk_status failure;
} request_list;

static bool open_engine(lk_kept_set *set, lk_status *status) {
    if (set->engine == NULL) {
        lk_settings settings = set->options->settings;
        settings.accept = 0;
        settings.no_sketches = false;
        const lk_picture_source *pictures =
            set->catalog != NULL ? lk_catalog_source(set->catalog) : NULL;
        size_t least_joined =
            set->options->approximate || set->options->exhaustive ? 0 : LK_LEAST_JOINED;
        set->engine = lk_local_scorer_open(&settings, least_joined, pictures, set->options->jobs,
                                           &set->local.scorer, status);
    }
    return set->engine != NULL;
}

bool lk_kept_set_open(lk_kept_set *set, const lk_dedupe_options *options, lk_status *status) {
    set->options = options;
    set->only_compares = lk_has_against(options);
    if (options->scorer != NULL) {
        set->shared.scorer = *options->scorer;
        return true;
    }
    return open_engine(set, status);
}

static bool keep(lk_tree_map *map, lk_bytes key, const lk_file *file, lk_item *item,
                 lk_status *status) {
    lk_kept *kept =
        lk_tree_map_add(map, key, sizeof *kept + (item == NULL ? file->path.size + 1 : 0));
    if (kept == NULL) {
        return lk_fail_memory(status);
    }
    kept->item = item;
    kept->path = item != NULL ? item->path : memcpy(kept + 1, file->path.data, file->path.size);
    if (item != NULL) {
        lk_item_retain(item);
    }
    return true;
}

static bool is_featureless(const lk_file *file) {
    return file->quality < LK_LEAST_QUALITY;
}

/* Empty for a picture that has no detail in any frame. */
static lk_bytes searched_hash(const lk_file *file) {
    return is_featureless(file) ? file->detail_hash : file->hash;
}

/* The result points into `key`. It is empty for a hash with no picture. */
static lk_bytes key_of(lk_item *item, lk_item_key *key) {
    *key = (lk_item_key){item, item != NULL ? item->number : 0};
    return (lk_bytes){(const uint8_t *)key, item != NULL ? sizeof *key : 0};
}

/* ---- Ids ---- */

static char *next_id(lk_kept_set *set) {
    char id[24];
    (void)snprintf(id, sizeof id, "%" PRIx64, ++set->last_id);
    return strdup(id);
}

static void write_suffix(char *suffix, lk_bytes source) {
    uint8_t digest[LK_SHA256_BYTES];
    lk_digest(source, digest);
    suffix[0] = '#';
    lk_hex_encode((lk_bytes){digest, SUFFIX_BYTES / 2}, (uint8_t *)suffix + 1);
    suffix[SUFFIX_BYTES] = '\0';
}

/* Servers store these ids, so the suffix must stay that of the hash's hex. */
static void append_hash_suffix(lk_batch_entry *entry) {
    uint8_t hex[2 * LK_MAX_HASH_BYTES];
    lk_hex_encode(entry->file->hash, hex);
    write_suffix(entry->id + strlen(entry->id), (lk_bytes){hex, 2 * entry->file->hash.size});
}

/* An id that would be too long is truncated and gets a suffix. The result has room for one more
 * suffix. */
static char *id_of_location(lk_bytes location) {
    lk_buffer id = {0};
    if (!lk_append_path_id(&id, location) || lk_buffer_extend(&id, SUFFIX_BYTES + 1) == NULL) {
        lk_buffer_release(&id);
        return NULL;
    }
    size_t size = id.size - (SUFFIX_BYTES + 1);
    id.data[size] = '\0';
    if (size > LK_MAX_ID_BYTES - SUFFIX_BYTES) {
        size = LK_MAX_ID_BYTES - 2 * SUFFIX_BYTES;
        while (lk_utf8_length(id.data + size, 4) == 0) {
            size--;
        }
        write_suffix((char *)id.data + size, location);
    }
    return (char *)id.data;
}

/* ---- References ---- */

/* A repeated file or hash would lose every tie, and only slow each search. */
static bool find_repeat(lk_kept_set *set, const lk_file *file, lk_item *item, bool *is_repeat,
                        lk_status *status) {
    struct {
        uint8_t digest[LK_SHA256_BYTES];
        uint64_t size;
    } key = {.size = item != NULL ? file->size + 1 : 0};
    lk_digest(searched_hash(file), key.digest);
    lk_bytes bytes = {(const uint8_t *)&key, sizeof key};
    lk_item **earlier = lk_tree_map_find(&set->hashes, bytes);
    *is_repeat = earlier != NULL && item == NULL;
    if (earlier == NULL) {
        earlier = lk_tree_map_add(&set->hashes, bytes, sizeof(lk_item *));
        if (earlier == NULL) {
            return lk_fail_memory(status);
        }
        *earlier = item;
    } else if (item != NULL && !item->is_listed) {
        lk_status ignored;
        (void)lk_items_are_identical(item, *earlier, is_repeat, &ignored);
    }
    return true;
}

static bool put_reference(lk_kept_set *set, const lk_file *file, lk_item *item, lk_bytes hash,
                          lk_status *status) {
    char *id = next_id(set);
    if (id == NULL) {
        return lk_fail_memory(status);
    }
    lk_item_key key;
    lk_reference reference = {.id = lk_bytes_of(id),
                              .picture = {LK_PICTURE_HASH_BYTES, hash},
                              .sketch = key_of(item, &key)};
    bool added = keep(&set->local.kept, reference.id, file, item, status) &&
                 lk_local_scorer_put(set->engine, &reference, status);
    free(id);
    return added;
}

/* A picture's middle is a second reference to it. */
static bool add_reference(lk_kept_set *set, const lk_file *file, lk_item *item, lk_status *status) {
    if (is_featureless(file) && file->sha256.size > 0 &&
        lk_tree_map_find(&set->featureless, file->sha256) == NULL &&
        !keep(&set->featureless, file->sha256, file, item, status)) {
        return false;
    }
    bool is_repeat = false;
    if (searched_hash(file).size == 0) {
        return true;
    }
    if (!find_repeat(set, file, item, &is_repeat, status) || is_repeat) {
        return is_repeat;
    }
    return put_reference(set, file, item, searched_hash(file), status) &&
           (file->middle_hash.size == 0 ||
            put_reference(set, file, item, file->middle_hash, status));
}

bool lk_kept_set_add_reference(lk_kept_set *set, const lk_file *file, lk_status *status) {
    bool is_bare = file->place.storage == LK_STORED_NOWHERE && file->sketch.size == 0;
    set->has_bare_hashes |= is_bare;
    lk_item *item = NULL;
    if ((!is_bare || file->sha256.size > 0) &&
        (item = lk_catalog_add(set->catalog, file, status)) == NULL) {
        return false;
    }
    bool added = add_reference(set, file, item, status);
    lk_item_release(item);
    return added;
}

/* ---- Scoring ---- */

/* One block holds the matches, their ids, and the payloads that are origins. False when out of
 * memory. */
static bool copy_matches(lk_batch_entry *scored, const lk_match *matches, size_t count) {
    size_t size = count * sizeof *matches;
    for (size_t i = 0; i < count; i++) {
        size += matches[i].id.size + 1 + (lk_is_origin(matches[i].payload) ? LK_ORIGIN_BYTES : 0);
    }
    free(scored->matches);
    scored->matches = count > 0 ? calloc(1, size) : NULL;
    scored->match_count = scored->matches != NULL ? count : 0;
    for (size_t i = 0, at = count * sizeof *matches; i < scored->match_count; i++) {
        uint8_t *id = (uint8_t *)scored->matches + at;
        scored->matches[i] = (lk_match){.id = {id, matches[i].id.size},
                                        .distance = matches[i].distance,
                                        .differences = matches[i].differences,
                                        .grade = matches[i].grade};
        if (matches[i].id.size > 0) {
            memcpy(id, matches[i].id.data, matches[i].id.size);
        }
        at += matches[i].id.size + 1;
        lk_bytes payload = matches[i].payload;
        if (lk_is_origin(payload)) {
            payload.data = memcpy((uint8_t *)scored->matches + at, payload.data, payload.size);
            scored->matches[i].payload = payload;
            at += LK_ORIGIN_BYTES;
        }
    }
    return scored->match_count == count;
}

static void take_result(void *context, size_t index, const lk_result *result) {
    request_list *list = context;
    lk_batch_entry *scored = list->entries[index];
    const lk_score_result *score = &result->score;
    if (result->status.code == LK_ALREADY_EXISTS && !scored->is_id_taken) {
        scored->is_id_taken = true;
    } else if (result->status.code != LK_OK) {
        list->failure = list->failure.code != LK_OK ? list->failure : result->status;
    } else {
        bool is_duplicate = score->verdict == LK_VERDICT_DUPLICATE && score->match_count > 0;
        scored->finding.verdict = is_duplicate ? LK_VERDICT_DUPLICATE : LK_VERDICT_NEW;
        scored->finding.cut_short = !is_duplicate && score->cut_short;
        if (!copy_matches(scored, score->matches, score->match_count)) {
            lk_fail_memory(&list->failure);
        }
    }
}

static bool is_shared(const lk_kept_set *set, const lk_batch_entry *entry) {
    return entry->collection == &set->shared;
}

static void add_request(const lk_kept_set *set, request_list *list, lk_batch_entry *added,
                        uint32_t accept) {
    bool shared = is_shared(set, added);
    list->entries[list->count] = added;
    list->requests[list->count++] =
        (lk_score_request){.id = lk_bytes_of(added->id),
                           .picture = {LK_PICTURE_HASH_BYTES, searched_hash(added->file)},
                           .top_k = shared ? SHARED_MATCHES : 1,
                           .max_distance = set->options->settings.threshold,
                           .has_max_distance = true,
                           .remember = !set->only_compares,
                           .with_details = shared,
                           .payload = lk_bytes_of(added->origin),
                           .approximate = set->options->approximate,
                           .accept = accept,
                           .sketch = shared ? (lk_bytes){added->sketch.data, added->sketch.size}
                                            : key_of(added->item, &added->key)};
}

static bool submit(const lk_kept_collection *collection, request_list *list,
                   void (*take)(void *list, size_t index, const lk_result *result),
                   lk_status *status) {
    if (list->count > 0 && !collection->scorer.score(collection->scorer.context, list->requests,
                                                     list->count, take, list, status)) {
        return false;
    }
    list->count = 0;
    if (list->failure.code != LK_OK) {
        *status = list->failure;
    }
    return list->failure.code == LK_OK;
}

/* The crops that the robust hash seeks reach the middle of any picture that is less long. */
static bool is_long(const lk_file *file) {
    return 3 * (uint64_t)file->width > 5 * (uint64_t)file->height ||
           3 * (uint64_t)file->height > 5 * (uint64_t)file->width;
}

/* A new picture keeps what its own hash found. */
static void take_duplicate(void *context, size_t index, const lk_result *result) {
    if (result->status.code != LK_OK || result->score.verdict == LK_VERDICT_DUPLICATE) {
        take_result(context, index, result);
    }
}

/* Seeks the references that are crops of new pictures. */
static bool score_middles(lk_kept_set *set, request_list *list, lk_batch_entry *entries,
                          size_t count, lk_status *status) {
    for (lk_batch_entry *each = entries; each < entries + count; each++) {
        if (each->finding.verdict == LK_VERDICT_NEW && each->file->middle_hash.size > 0 &&
            is_long(each->file)) {
            add_request(set, list, each, LK_GRADE_EDITED);
            list->requests[list->count - 1].picture.bytes = each->file->middle_hash;
        }
    }
    return submit(&set->local, list, take_duplicate, status);
}

static bool score_locally(lk_kept_set *set, request_list *list, lk_batch_entry *entries,
                          size_t count, lk_status *status) {
    for (lk_batch_entry *each = entries; each < entries + count; each++) {
        if (each->collection == &set->local) {
            add_request(set, list, each, set->options->settings.accept);
        }
    }
    if ((list->count > 0 && !open_engine(set, status)) ||
        !submit(&set->local, list, take_result, status)) {
        return false;
    }
    /* A request that names a grade rejects unverified hashes, which the default accepts, so those
     * pictures are scored again. */
    for (lk_batch_entry *each = entries; each < entries + count; each++) {
        if (set->has_bare_hashes && set->options->accept == 0 &&
            each->finding.verdict == LK_VERDICT_NEW && each->match_count > 0) {
            add_request(set, list, each, 0);
        }
    }
    return submit(&set->local, list, take_result, status);
}

/* A picture that cannot be read again becomes an error. */
static void make_sketch(void *entries, size_t index) {
    lk_batch_entry *sketched = (lk_batch_entry *)entries + index;
    if (sketched->collection != NULL && !is_featureless(sketched->file) &&
        !lk_item_sketch(sketched->item, &sketched->sketch, &sketched->file->status)) {
        sketched->collection = NULL;
    }
}

/* A location may already be the id of an earlier picture at that path. The retry adds a suffix made
 * from the hash, so that a rerun sends the same id. */
static bool score_shared(lk_kept_set *set, request_list *list, lk_batch_entry *entries,
                         size_t count, lk_status *status) {
    const lk_dedupe_options *options = set->options;
    if (!options->settings.no_sketches &&
        !lk_catalog_for_each(set->catalog, count, make_sketch, entries, status)) {
        return false;
    }
    for (lk_batch_entry *each = entries; each < entries + count; each++) {
        if (is_shared(set, each)) {
            add_request(set, list, each, options->accept);
        }
    }
    if (!submit(&set->shared, list, take_result, status)) {
        return false;
    }
    for (lk_batch_entry *each = entries; each < entries + count; each++) {
        if (each->is_id_taken) {
            append_hash_suffix(each);
            add_request(set, list, each, options->accept);
        }
    }
    return submit(&set->shared, list, take_result, status);
}

static bool prepare_entry(lk_kept_set *set, lk_batch_entry *entry, lk_status *status) {
    const lk_file *file = entry->finding.file = entry->file;
    if (file->status.code != LK_OK) {
        return true;
    }
    if (set->catalog != NULL &&
        (entry->item = lk_catalog_add(set->catalog, file, status)) == NULL) {
        return false;
    }
    if (searched_hash(file).size == 0) {
        return true;
    }
    bool shared = set->options->scorer != NULL && !is_featureless(file);
    entry->collection = shared ? &set->shared : &set->local;
    if (shared) {
        lk_write_origin(file, entry->origin);
    }
    entry->id = shared ? id_of_location(file->location) : next_id(set);
    return entry->id != NULL || lk_fail_memory(status);
}

static bool score_entries(lk_kept_set *set, lk_batch_entry *entries, size_t count,
                          lk_status *status) {
    request_list list = {.requests = malloc((count + 1) * sizeof(lk_score_request)),
                         .entries = malloc((count + 1) * sizeof(lk_batch_entry *))};
    bool scored = list.requests != NULL && list.entries != NULL;
    if (!scored) {
        lk_fail_memory(status);
    }
    for (size_t i = 0; scored && i < count; i++) {
        scored = prepare_entry(set, &entries[i], status);
    }
    scored = scored &&
             (set->options->scorer == NULL || score_shared(set, &list, entries, count, status)) &&
             score_locally(set, &list, entries, count, status) &&
             score_middles(set, &list, entries, count, status) &&
             (set->catalog == NULL || lk_catalog_check(set->catalog, status));
    free(list.requests);
    free(list.entries);
    return scored;
}

/* ---- From results to findings ---- */

static const lk_kept *find_kept(const lk_batch_entry *entry, const lk_match *match) {
    return lk_tree_map_find(&entry->collection->kept, match->id);
}

/* `kept` is NULL if this run has not met the match. */
static void set_finding(lk_batch_entry *entry, lk_verdict verdict, const lk_match *match,
                        const lk_kept *kept) {
    lk_finding *finding = &entry->finding;
    const lk_pair_result *pair = kept != NULL && kept->item != NULL && entry->item != NULL
                                     ? lk_item_pair_result(entry->item, kept->item)
                                     : NULL;
    *finding =
        (lk_finding){.file = entry->file,
                     .verdict = verdict,
                     .member = kept != NULL && kept->item != NULL ? kept->item->place.member : 0,
                     .distance = match->distance,
                     .differences = match->differences,
                     .grade = match->grade,
                     .comparison = pair != NULL ? &pair->comparison : NULL,
                     .cut_short = verdict == LK_VERDICT_NEW && finding->cut_short};
    *(verdict == LK_VERDICT_NEW ? &finding->similar_to : &finding->duplicate_of) =
        kept != NULL ? lk_bytes_of(kept->path) : match->id;
    entry->original = verdict == LK_VERDICT_DUPLICATE ? kept : NULL;
}

/* An imported list may name a file by a relative path. */
static bool leads_to(const char *id, const lk_file *file) {
    char *location = lk_locate(id);
    bool leads = location != NULL && lk_bytes_equal(lk_bytes_of(location), file->location);
    free(location);
    return leads || lk_bytes_equal(lk_bytes_of(id), file->path);
}

/* Whether a shared collection's match is this same file, as it was stored at another time. */
static bool is_itself(const lk_kept_set *set, const lk_batch_entry *entry, const lk_match *match) {
    if (!is_shared(set, entry)) {
        return false;
    }
    lk_bytes id = match->id;
    size_t size = strlen(entry->id) - (entry->is_id_taken ? SUFFIX_BYTES : 0);
    bool is_own = id.size >= size && memcmp(id.data, entry->id, size) == 0 &&
                  (id.size == size || (id.size == size + SUFFIX_BYTES && id.data[size] == '#'));
    return is_own || leads_to((const char *)id.data, entry->file);
}

static bool is_unchanged(const lk_match *match) {
    return match->distance == 0 &&
           (match->grade == LK_GRADE_SAME || match->grade == LK_GRADE_UNVERIFIED);
}

static bool is_accepted(const lk_kept_set *set, uint32_t grade) {
    const lk_dedupe_options *options = set->options;
    return grade <= options->settings.accept || options->settings.accept == LK_GRADE_SIMILAR ||
           (grade == LK_GRADE_UNVERIFIED && options->accept == 0);
}

/* Uses the first match that this run has kept: an accepted one for a duplicate, or a rejected one
 * for a new picture. False if there is none. */
static bool use_kept_match(const lk_kept_set *set, lk_batch_entry *entry, lk_verdict verdict) {
    for (size_t i = 0; i < entry->match_count; i++) {
        const lk_match *match = &entry->matches[i];
        const lk_kept *kept = find_kept(entry, match);
        bool accepted = i == 0 || is_accepted(set, match->grade);
        if (kept != NULL && accepted == (verdict == LK_VERDICT_DUPLICATE)) {
            set_finding(entry, verdict, match, kept);
            return true;
        }
    }
    return false;
}

static bool resolve_duplicate(lk_kept_set *set, lk_batch_entry *entry, lk_status *status) {
    const lk_match *match = &entry->matches[0];
    if (use_kept_match(set, entry, LK_VERDICT_DUPLICATE)) {
        return true;
    }
    if (!is_itself(set, entry, match)) {
        set_finding(entry, LK_VERDICT_DUPLICATE, match, NULL);
        return true;
    }
    entry->finding.verdict = LK_VERDICT_NEW;
    (void)use_kept_match(set, entry, LK_VERDICT_NEW);
    /* Once it has been edited, what is near the stored picture need not be near the file. */
    return !is_unchanged(match) ||
           keep(&entry->collection->kept, match->id, entry->file, entry->item, status);
}

/* An archive can hold one name twice, and a scorer takes the second request for a retry of the
 * first. */
static void resolve_repeated_name(const lk_kept_set *set, lk_batch_entry *entry,
                                  const lk_kept *same_name) {
    lk_pair_result pair;
    lk_status ignored;
    lk_match match = {.grade = LK_GRADE_UNVERIFIED};
    if (lk_items_compare(entry->item, same_name->item, &pair, &ignored)) {
        match.grade = pair.comparison.grade;
        match.differences = pair.comparison.differences;
    }
    set_finding(entry, is_accepted(set, match.grade) ? LK_VERDICT_DUPLICATE : LK_VERDICT_NEW,
                &match, same_name);
}

static bool resolve_new(lk_kept_set *set, lk_batch_entry *entry, lk_status *status) {
    const lk_kept *same_name = lk_tree_map_find(&entry->collection->kept, lk_bytes_of(entry->id));
    if (same_name != NULL) {
        resolve_repeated_name(set, entry, same_name);
        return true;
    }
    const char *fault = entry->item != NULL ? lk_item_fault(entry->item) : NULL;
    for (size_t i = 0; i < entry->match_count; i++) {
        const lk_match *match = &entry->matches[i];
        if (!is_itself(set, entry, match)) {
            const lk_kept *kept = find_kept(entry, match);
            set_finding(entry, LK_VERDICT_NEW, match, kept);
            if (fault == NULL && match->grade == LK_GRADE_UNVERIFIED && kept != NULL &&
                kept->item != NULL) {
                fault = lk_item_fault(kept->item);
            }
            break;
        }
    }
    entry->finding.fault = fault;
    entry->finding.cut_short |= fault != NULL;
    return set->only_compares ||
           keep(&entry->collection->kept, lk_bytes_of(entry->id), entry->file, entry->item, status);
}

static bool resolve(lk_kept_set *set, lk_batch_entry *entry, lk_status *status) {
    const lk_file *file = entry->file;
    if (file->status.code != LK_OK) {
        return true;
    }
    const lk_kept *equal =
        is_featureless(file) ? lk_tree_map_find(&set->featureless, file->sha256) : NULL;
    if (equal != NULL) {
        set_finding(entry, LK_VERDICT_DUPLICATE, &(lk_match){.grade = LK_GRADE_SAME}, equal);
        return true;
    }
    if (entry->collection != NULL) {
        return entry->finding.verdict == LK_VERDICT_DUPLICATE
                   ? resolve_duplicate(set, entry, status)
                   : resolve_new(set, entry, status);
    }
    entry->finding.verdict = LK_VERDICT_FEATURELESS;
    return set->only_compares || keep(&set->featureless, file->sha256, file, entry->item, status);
}

/* ---- Files that have moved ---- */

/* The moves found in one batch. */
typedef struct moves {
    lk_bytes *old_ids;
    lk_reference *references;
    size_t count;
    /* By old id: the new one, and then the bytes that its reference keeps. */
    lk_tree_map new_ids;
} moves;

static bool ends_in_suffix(const char *id, size_t size) {
    return size > SUFFIX_BYTES && id[size - SUFFIX_BYTES] == '#' &&
           strspn(id + size - (SUFFIX_BYTES - 1), "0123456789abcdef") == SUFFIX_BYTES - 1;
}

static bool has_moved(const lk_batch_entry *moved, lk_bytes old_id, lk_bytes payload,
                      uint64_t stored_at_ms) {
    if (old_id.size > LK_MAX_ID_BYTES) {
        return false;
    }
    old_id.size -= ends_in_suffix((const char *)old_id.data, old_id.size) ? SUFFIX_BYTES : 0;
    char path[LK_MAX_ID_BYTES + 1];
    lk_path_of_id(old_id, path);
    return lk_has_moved(moved->file, path, payload, stored_at_ms);
}

static lk_bytes copy_to(uint8_t **next, lk_bytes bytes) {
    lk_bytes copy = {*next, bytes.size};
    *next = bytes.size > 0 ? mempcpy(*next, bytes.data, bytes.size) : *next;
    return copy;
}

static bool add_move(moves *pending, lk_batch_entry *moved, lk_bytes old_id,
                     const lk_reference *old, lk_status *status) {
    lk_bytes *new_id = lk_tree_map_add(&pending->new_ids, old_id,
                                       sizeof *new_id + old->payload.size + old->sha256.size);
    if (new_id == NULL) {
        return lk_fail_memory(status);
    }
    /* An archive can hold two pictures under one name, which must not get one id. */
    if (moved->file->archive.size > 0 && !moved->is_id_taken &&
        ends_in_suffix((const char *)old_id.data, old_id.size)) {
        moved->is_id_taken = true;
        append_hash_suffix(moved);
    }
    *new_id = lk_bytes_of(moved->id);
    lk_reference *reference = &pending->references[pending->count];
    pending->old_ids[pending->count++] = old_id;
    *reference = (lk_reference){.id = *new_id,
                                .picture = {LK_PICTURE_HASH_BYTES, moved->file->hash},
                                .payload = lk_bytes_of(moved->origin),
                                .stored_at_ms = old->stored_at_ms,
                                .sketch = {moved->sketch.data, moved->sketch.size}};
    uint8_t *next = (uint8_t *)(new_id + 1);
    reference->sha256 = copy_to(&next, old->sha256);
    if (old->payload.size > 0 && !lk_is_origin(old->payload)) {
        reference->payload = copy_to(&next, old->payload);
    }
    return true;
}

static bool find_move(const lk_kept_set *set, moves *pending, lk_batch_entry *found,
                      lk_status *status) {
    const lk_scorer *scorer = &set->shared.scorer;
    for (size_t i = 0; i < found->match_count; i++) {
        const lk_match *match = &found->matches[i];
        if (!is_unchanged(match) || find_kept(found, match) != NULL ||
            lk_tree_map_find(&pending->new_ids, match->id) != NULL) {
            continue;
        }
        if (is_itself(set, found, match)) {
            return true;
        }
        if (!has_moved(found, match->id, match->payload, 0)) {
            continue;
        }
        lk_reference old;
        lk_status failure;
        if (scorer->get(scorer->context, match->id, &old, &failure)) {
            if (has_moved(found, match->id, old.payload, old.stored_at_ms)) {
                return add_move(pending, found, match->id, &old, status);
            }
        } else if (failure.code != LK_NOT_FOUND) {
            *status = failure;
            return false;
        }
    }
    return true;
}

/* Gives each reference whose file has moved the id of its new path, in the collection and in this
 * batch's matches. The file then resolves as one that matched its own reference. */
static bool follow_moves(lk_kept_set *set, lk_batch_entry *entries, size_t count,
                         lk_status *status) {
    const lk_scorer *scorer = &set->shared.scorer;
    if (scorer->replace == NULL) {
        return true;
    }
    moves pending = {.old_ids = malloc((count + 1) * sizeof(lk_bytes)),
                     .references = malloc((count + 1) * sizeof(lk_reference))};
    bool followed = pending.old_ids != NULL && pending.references != NULL;
    if (!followed) {
        lk_fail_memory(status);
    }
    for (lk_batch_entry *each = entries; followed && each < entries + count; each++) {
        if (is_shared(set, each) && each->finding.verdict == LK_VERDICT_DUPLICATE) {
            followed = find_move(set, &pending, each, status);
        }
    }
    followed = followed && (pending.count == 0 ||
                            scorer->replace(scorer->context, pending.old_ids, pending.references,
                                            pending.count, &set->moved, status));
    for (lk_batch_entry *each = entries; each < entries + count; each++) {
        for (size_t i = 0; i < each->match_count; i++) {
            const lk_bytes *new_id = lk_tree_map_find(&pending.new_ids, each->matches[i].id);
            each->matches[i].id = new_id != NULL ? *new_id : each->matches[i].id;
        }
    }
    lk_tree_map_release(&pending.new_ids);
    free(pending.references);
    free(pending.old_ids);
    return followed;
}

/* ---- Batches ---- */

bool lk_kept_set_score(lk_kept_set *set, lk_batch_entry *entries, size_t count, lk_status *status) {
    bool scored =
        score_entries(set, entries, count, status) && follow_moves(set, entries, count, status);
    for (size_t i = 0; scored && i < count; i++) {
        scored = resolve(set, &entries[i], status);
    }
    /* A shared collection's match may be a later picture of this batch. */
    for (lk_batch_entry *each = entries; scored && each < entries + count; each++) {
        if (each->finding.verdict == LK_VERDICT_DUPLICATE && each->original == NULL) {
            set_finding(each, LK_VERDICT_DUPLICATE, each->matches, find_kept(each, each->matches));
        }
    }
    return scored;
}

void lk_kept_set_release(lk_kept_set *set) {
    lk_local_scorer_close(set->engine);
    lk_tree_map_release(&set->shared.kept);
    lk_tree_map_release(&set->local.kept);
    lk_tree_map_release(&set->featureless);
    lk_tree_map_release(&set->hashes);
}

void lk_batch_entry_release(lk_batch_entry *released) {
    free(released->file);
    free(released->id);
    free(released->matches);
    lk_buffer_release(&released->sketch);
    lk_item_release(released->item);
    *released = (lk_batch_entry){0};
}
