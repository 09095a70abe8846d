/* The private parts of dedupe, in order of dependency. A scan (walk, archive, cache, spill, reader)
 * yields hashed files. The kept set scores them in batches, the catalog verifies the candidates,
 * and drops decides which duplicates may be deleted. */
#ifndef LOOKALIKE_DEDUPE_INTERNAL_H
#define LOOKALIKE_DEDUPE_INTERNAL_H

#include "base/base.h"
#include "dedupe/file.h"
#include "dedupe/scorer.h"
#include "hash/hash.h"
#include "image/image.h"

#include <lookalike/dedupe.h>
#include <lookalike/scan.h>
#include <lookalike/source.h>

#include <stdatomic.h>
#include <sys/types.h>

/* ---- file_id.c: files that have moved ----
 *
 * A reference whose path no longer exists may belong to another machine or an unmounted disk, and a
 * matching file is then a real copy. So a reference's payload records the file's origin. */

enum { LK_ORIGIN_BYTES = 80 };

/* Writes the payload for the file's reference, with a terminator. Stored payloads depend on it. */
void lk_write_origin(const lk_file *file, char payload[LK_ORIGIN_BYTES]);

bool lk_is_origin(lk_bytes payload);

/* Whether the file is the one that was stored from `old_path`, given that it shows the same
 * picture. With a `stored_at_ms` of 0, for unknown, it tells whether it may be. */
bool lk_has_moved(const lk_file *file, const char *old_path, lk_bytes payload,
                  uint64_t stored_at_ms);

/* ---- walk.c ----
 *
 * Lists files in the order of the given paths, and within a folder in byte order of whole paths. A
 * file that two paths lead to is listed once. */

typedef enum lk_walk_entry_kind {
    LK_WALK_FILE,
    /* A pipe, a socket or a device. */
    LK_WALK_SPECIAL,
    LK_WALK_FOLDER_LINK,
    /* In a leak check: a link to a folder that is neither followed nor listed under another name.
     */
    LK_WALK_UNREAD_FOLDER_LINK,
    /* A file or a folder that the options leave out. */
    LK_WALK_EXCLUDED,
    LK_WALK_INPUT,
    LK_WALK_TRASH,
    /* These two have an `error`. */
    LK_WALK_UNREACHABLE,
    LK_WALK_UNREADABLE_FOLDER,
} lk_walk_entry_kind;

typedef struct lk_walk_entry {
    const char *path;
    const char *location;
    lk_file_stamp stamp;
    lk_walk_entry_kind kind;
    int error;
    /* It was one of the paths, and was not found in a folder. */
    bool is_given;
    /* As in lk_file. */
    bool is_link;
    bool is_trash;
} lk_walk_entry;

/* False if `visit` returned false, or memory ran out. */
bool lk_walk(const lk_scan_options *options,
             bool (*visit)(void *context, const lk_walk_entry *listed), void *context);

/* ---- archive.c ----
 *
 * Reads the members of a tar or zip archive, in stored order. An unpacker is not thread-safe. */

/* The size of a member that states none. */
#define LK_UNKNOWN_SIZE UINT64_MAX

/* Enough of a file to recognise a picture or an archive. */
enum { LK_START_BYTES = 512 };

typedef struct lk_unpacker lk_unpacker;

typedef enum lk_archive_kind {
    LK_ARCHIVE_NONE,
    LK_ARCHIVE_TAR,
    LK_ARCHIVE_ZIP,
    /* It may hold a tar, or anything else. */
    LK_ARCHIVE_COMPRESSED,
} lk_archive_kind;

typedef struct lk_archive_member {
    /* As stored, in any locale. It lasts until the next member. */
    lk_bytes name;
    /* Its size may be LK_UNKNOWN_SIZE. */
    lk_place place;
    /* Not a link or a device. Folders are not members. */
    bool is_file;
    /* A symbolic link to something that the archive does not hold. */
    bool leads_outside;
} lk_archive_member;

/* What a file's first LK_START_BYTES show. */
lk_archive_kind lk_archive_kind_of(lk_bytes start);

/* It takes over `file`, also when it fails. Reads fail soon after `cancelled` is set. */
lk_unpacker *lk_unpacker_open(int file, uint64_t size, lk_archive_kind archive_kind,
                              const atomic_bool *cancelled, lk_status *status);

/* False at the end, and also, with `status` filled, when the rest of the file cannot be read or the
 * archive stops early. Tars that were joined are read as one. */
bool lk_unpacker_next(lk_unpacker *unpacker, lk_archive_member *member, lk_status *status);

/* Reads on in the member. Returns fewer than `size` bytes only at its end, and -1 on failure. */
ssize_t lk_unpacker_read(lk_unpacker *unpacker, uint8_t *bytes, size_t size, lk_status *status);

/* How much of the archive's file has been passed. */
uint64_t lk_unpacker_progress(const lk_unpacker *unpacker);

/* Accepts NULL. */
void lk_unpacker_close(lk_unpacker *unpacker);

/* Reads a picture that is stored plainly or deflated, from its archive or its plain file. Any
 * thread may call it. */
bool lk_unpack_at(int file, const lk_place *place, uint8_t *bytes, lk_status *status);

/* ---- cache.c ----
 *
 * Keeps the hashes of unchanged files, and other expensive results ("notes"), in an SQLite file. It
 * is thread-safe, and several processes may share the file. After a failure, lookups miss and
 * writes are dropped. */

typedef struct lk_file_cache lk_file_cache;

typedef struct lk_file_cache_key {
    /* Of the plain file, or of the archive. */
    const char *location;
    lk_file_stamp stamp;
    /* As in lk_place. */
    uint64_t member;
} lk_file_cache_key;

typedef struct lk_file_cache_value {
    lk_binary_hash hashed;
    uint64_t size;
    uint8_t sha256[LK_SHA256_BYTES];
    bool has_sha256;
    /* A release that gave deep samples a fixed scale stored it, so it may be wrong for those. */
    bool has_fixed_scale;
    /* Not 0 if it was found under another key. Putting it then deletes that row. */
    int64_t former_row;
} lk_file_cache_value;

/* These numbers are stored in the cache. */
typedef enum lk_note_topic {
    LK_NOTE_FACTS = 1,
    LK_NOTE_DETAIL_HASH = 2,
    LK_NOTE_COARSE_LEVEL = 3,
    /* This one and the next are about a pair of files. */
    LK_NOTE_COMPARISON = 4,
    LK_NOTE_DETAIL = 5,
    LK_NOTE_MIDDLE_HASH = 6,
} lk_note_topic;

enum { LK_CACHE_ID_BYTES = 16 };

/* Creates the file if it is missing or empty, migrates one of an earlier format, and refuses one
 * that is not a cache. A process must not have one file open twice. */
lk_file_cache *lk_file_cache_open(const char *path, const lk_hash_options *hashing,
                                  lk_status *status);

/* Whether a file is the cache or one of its journals. Nothing else in the process may open those:
 * closing one would drop SQLite's locks. */
bool lk_file_cache_owns(const lk_file_cache *cache, const char *location,
                        const lk_file_stamp *stamp);

/* Also finds a file whose folder has moved, which leaves its stamp as it was. */
bool lk_file_cache_find_hash(lk_file_cache *cache, const lk_file_cache_key *key,
                             lk_file_cache_value *value);

/* Finds a file that has itself been moved, renamed or touched. */
bool lk_file_cache_find_digest(lk_file_cache *cache, const lk_file_cache_key *key,
                               const uint8_t *digest, lk_file_cache_value *value);

void lk_file_cache_put_hash(lk_file_cache *cache, const lk_file_cache_key *key,
                            const lk_file_cache_value *value);

/* Whether any later change to the file will show in its stamp, so that what was read may be cached.
 * `opened_ms` is lk_unix_ms from before the file was opened. */
bool lk_stamp_is_reliable(const lk_file_stamp *stamp, uint64_t opened_ms);

/* Writes the LK_CACHE_ID_BYTES that stand for a file in notes. They follow its content, unless its
 * row is too old to have a digest. */
void lk_file_cache_id(const lk_file_cache_key *key, const lk_file_cache_value *value, uint8_t *id);

/* `ids` is one id, or two back to back. What is found replaces what `note` holds. */
bool lk_file_cache_find_note(lk_file_cache *cache, lk_note_topic topic, lk_bytes ids,
                             lk_buffer *note);
void lk_file_cache_put_note(lk_file_cache *cache, lk_note_topic topic, lk_bytes ids, lk_bytes note);

/* A note that is a hash, as bytes. It is empty if what it would be of has no detail. */
bool lk_file_cache_find_noted_hash(lk_file_cache *cache, lk_note_topic topic, lk_bytes id,
                                   lk_buffer *hash);
void lk_file_cache_put_noted_hash(lk_file_cache *cache, lk_note_topic topic, lk_bytes id,
                                  lk_bytes hash);

/* Writes the pending rows if the oldest has waited half a second. Call it often. */
void lk_file_cache_flush_if_due(lk_file_cache *cache);

/* Writes all pending rows. False if the cache has failed, now or before. */
bool lk_file_cache_flush(lk_file_cache *cache, lk_status *status);

/* Flushes first. Accepts NULL. */
void lk_file_cache_close(lk_file_cache *cache);

/* ---- spill.c ----
 *
 * An unlinked temporary file for pictures that cannot be read a second time. It is created on the
 * first write, and is thread-safe. */

typedef struct lk_spill lk_spill;

lk_spill *lk_spill_create(lk_status *status);

/* Accepts NULL. */
void lk_spill_destroy(lk_spill *spill);

/* These three set all of `place` but its member. The second keeps a large picture as its sketch. */
bool lk_spill_file(lk_spill *spill, lk_bytes file, lk_place *place, lk_status *status);
bool lk_spill_picture(lk_spill *spill, lk_bytes file, const lk_image_limits *limits,
                      lk_place *place, lk_status *status);
bool lk_spill_sketch(lk_spill *spill, lk_bytes sketch, lk_place *place, lk_status *status);

/* Replaces what `bytes` holds. */
bool lk_spill_read(lk_spill *spill, const lk_place *place, lk_buffer *bytes, lk_status *status);

/* Frees the disk space of a place that will not be read again. */
void lk_spill_discard(lk_spill *spill, const lk_place *place);

/* ---- scan.c ---- */

/* What the scans of one dedupe run share. What it points to must outlast the scan. */
typedef struct lk_scan_extras {
    /* In place of the options' own. */
    lk_file_cache *cache;
    /* If not NULL, it gets each picture that was read and cannot be read again where it lies. */
    lk_spill *spill;
    /* Whether files get their `facts`, `detail_hash` and `middle_hash`. The last is only for the
     * robust hash. */
    bool with_facts;
    bool with_detail_hashes;
    bool with_middle_hashes;
} lk_scan_extras;

/* The number of workers for a `jobs` option. */
size_t lk_scan_jobs(size_t requested);

lk_scan *lk_scan_start_with(const lk_scan_options *options, const lk_scan_extras *extras,
                            lk_status *status);

/* ---- reader.c ----
 *
 * Reading a file and processing it are separate calls, so that another thread can read on in an
 * archive while this one decodes. */

/* What the readers of a scan share. */
typedef struct lk_scan_shared {
    lk_scan_options options;
    lk_scan_extras extras;
    atomic_bool cancelled;
    /* For the bytes of large files. Each thread may hold a small one besides. */
    lk_budget *large_files;
} lk_scan_shared;

/* A plain file, an archive or a batch of rows, and how far it has been read. */
typedef struct lk_scan_source {
    lk_walk_entry listed;
    /* The rows that are left. */
    lk_table_batch batch;
    lk_unpacker *unpacker;
    uint64_t opened_ms;
    bool has_ended;
} lk_scan_source;

typedef enum lk_read_outcome {
    LK_READ_NOTHING,
    LK_READ_OTHER_FILE,
    LK_READ_FOLDER_LINK,
    LK_READ_INNER_ARCHIVE,
    LK_READ_PARQUET,
    LK_READ_EXCLUDED,
    LK_READ_INPUT,
    LK_READ_TRASH,
    /* Or a failure, which lk_file_reader_finish gives in the picture's place. */
    LK_READ_PICTURE,
} lk_read_outcome;

/* It starts zeroed, but for `shared`. */
typedef struct lk_file_reader {
    lk_scan_shared *shared;
    lk_file file;
    lk_buffer names;
    lk_buffer content;
    /* A row's bytes, in place of `content`. */
    lk_bytes borrowed;
    size_t large_bytes;
    lk_file_cache_key key;
    lk_file_cache_value value;
    uint8_t cache_id[LK_CACHE_ID_BYTES];
    lk_buffer facts;
    lk_buffer detail_hash;
    lk_buffer middle_hash;
    uint64_t opened_ms;
    /* Which of `value`, `facts`, `detail_hash` and `middle_hash` are filled. */
    bool was_cached;
    bool has_facts;
    bool has_detail_hash;
    bool has_middle_hash;
} lk_file_reader;

/* Reads the plain file, or the next member or row. The source must not have ended. */
lk_read_outcome lk_file_reader_read(lk_file_reader *reader, lk_scan_source *source);

/* Call it after each LK_READ_PICTURE, while the source's names last. The caller frees the result.
 * NULL, with `status` filled, when the scan cannot go on. */
lk_file *lk_file_reader_finish(lk_file_reader *reader, lk_status *status);

void lk_file_reader_release(lk_file_reader *reader);

/* ---- detail.c ---- */

/* Raised when a measure changes, since the cache stores them. */
enum { LK_DETAIL_VERSION = 3 };

/* The first frame of a file, as it is stored. */
typedef struct lk_luma {
    /* The caller frees these. */
    uint8_t *pixels;
    lk_frame frame;
    /* How far saving it can have moved each DCT term of a block, in levels. */
    float noise[64];
    /* As in lk_detail. */
    float colour;
    /* Of the pixels of all frames, if all could be decoded. */
    uint32_t checksum;
    bool is_whole;
} lk_luma;

typedef struct lk_detail {
    /* About the bits that an 8 x 8 block of its luma needs. Blur and quantisation lower it. */
    float bits;
    /* The same of the other copy, at this one's size. */
    float others_bits;
    /* The bits of its DCT terms that the other does not predict, as a share of `bits`. */
    float unexplained;
    /* The same, of only those that are stronger than predicted. */
    float surplus;
    /* The standard deviation of its chroma, in levels. A tint alone has little. */
    float colour;
    /* Whether the two have equal pixels in every frame, at 8 bits a sample. */
    uint32_t is_equal;
} lk_detail;

bool lk_luma_decode(lk_bytes file, const lk_image_facts *facts, const lk_image_limits *limits,
                    lk_luma *luma, lk_status *status);

/* Measures `own` against `other`. With `is_turned`, that may also be mirrored or turned. */
bool lk_measure_detail(const lk_luma *own, const lk_luma *other, bool is_turned, lk_detail *detail,
                       lk_status *status);

/* ---- order.c ----
 *
 * Buffers pictures until all have been read, and returns those to keep first. */

/* It starts zeroed. */
typedef struct lk_keep_order {
    lk_buffer held;
    size_t taken;
} lk_keep_order;

/* Takes over a copy that lk_file_copy made, also when it fails for lack of memory. */
bool lk_keep_order_add(lk_keep_order *order, lk_file *file, uint64_t scan_index);

/* Pictures in trash always come last. */
void lk_keep_order_sort(lk_keep_order *order, lk_keep keep);

/* The caller frees the file. NULL at the end. */
lk_file *lk_keep_order_next(lk_keep_order *order, uint64_t *scan_index);

void lk_keep_order_release(lk_keep_order *order);

static inline int lk_compare_numbers(uint64_t left, uint64_t right) {
    return (left > right) - (left < right);
}

/* Fills in facts from their stored part. They are zeroed if that is empty. */
void lk_facts_of(lk_bytes stored, lk_image_facts *facts);

/* Compares two files by their headers. Negative if the left one is the better copy. */
int lk_compare_by_facts(lk_bytes left_facts, uint64_t left_size, lk_bytes right_facts,
                        uint64_t right_size);

/* ---- catalog.c ----
 *
 * Records where each picture can be read again, and what is known of it. Only candidates are ever
 * read again. */

typedef struct lk_catalog lk_catalog;

typedef struct lk_item {
    lk_catalog *catalog;
    /* From 1, and never used twice. */
    uint64_t number;
    /* As in lk_file. */
    lk_file_stamp stamp;
    lk_place place;
    uint64_t size;
    uint32_t width;
    uint32_t height;
    lk_bytes facts;
    /* How much of the path is the archive's; 0 for a plain file. */
    uint32_t archive_size;
    /* As in lk_file, or NULL. */
    const char *row_file;
    bool is_link;
    bool is_trash;
    bool is_damaged;
    /* A hash list's row, whose path is its id. */
    bool is_listed;

    /* Private to the catalog. Fields that change are protected by its lock. */
    bool is_retained;
    bool was_opened;
    bool has_cache_id;
    bool has_digest;
    uint8_t cache_id[LK_CACHE_ID_BYTES];
    uint8_t digest[LK_SHA256_BYTES];
    /* Set once, and then read without the lock: it is needed for every pair among many candidates.
     */
    _Atomic(lk_bytes *) coarse;
    struct lk_pair_memo *memos;
    char *fault;
    struct lk_item *next_retained;

    char path[];
} lk_item;

/* What verifying a pair gave. The cache stores it as it is. */
typedef struct lk_pair_result {
    lk_comparison comparison;
    /* Whether the first picture, and the second, shows any colour. */
    uint8_t has_colour[2];
    /* Their bytes are equal. */
    uint8_t is_identical;
} lk_pair_result;

/* The key that the engine stores for an item. The number is needed because an address can be
 * reused. */
typedef struct lk_item_key {
    lk_item *item;
    uint64_t number;
} lk_item_key;

/* Only one thread at a time may call the following, and no comparison may be running. */

/* `cache` may be NULL. It and the budget must outlast the catalog. */
lk_catalog *lk_catalog_create(lk_file_cache *cache, const lk_hash_options *hashing, size_t jobs,
                              lk_status *status);

/* Frees the items that were retained. Accepts NULL. */
void lk_catalog_destroy(lk_catalog *catalog);

/* These two last as long as the catalog. */
lk_spill *lk_catalog_spill(const lk_catalog *catalog);
const lk_picture_source *lk_catalog_source(const lk_catalog *catalog);

/* The caller releases the item. A hash list's row has no place, and may have a sketch. */
lk_item *lk_catalog_add(lk_catalog *catalog, const lk_file *file, lk_status *status);

/* Makes it outlast its release. */
void lk_item_retain(lk_item *item);

/* Accepts NULL. */
void lk_item_release(lk_item *item);

/* The engine's result for the pair, or NULL. It lasts until `first` is released. */
const lk_pair_result *lk_item_pair_result(const lk_item *first, const lk_item *second);

/* Why the engine could not verify one of its candidates, or NULL. */
const char *lk_item_fault(const lk_item *item);

/* Any thread may call the following. */

/* Whether its file, or its archive, is as the scan found it. */
bool lk_item_is_unchanged(const lk_item *item);

/* A parallel for loop over the indices below `count`. Fails, perhaps early, if the run was
 * cancelled, or memory or the spill has failed. */
bool lk_catalog_for_each(lk_catalog *catalog, size_t count,
                         void (*work)(void *context, size_t index), void *context,
                         lk_status *status);
bool lk_catalog_check(lk_catalog *catalog, lk_status *status);
void lk_catalog_cancel(lk_catalog *catalog);

/* The rest fail if a picture has changed, or cannot be read or decoded. */

bool lk_items_are_identical(lk_item *first, lk_item *second, bool *identical, lk_status *status);

bool lk_items_compare(lk_item *first, lk_item *second, lk_pair_result *pair, lk_status *status);

/* Measures each against the other. It also fails if one is kept only as a sketch. `is_turned` must
 * depend on the pair alone. */
bool lk_items_measure(lk_item *first, lk_item *second, bool is_turned, lk_detail details[2],
                      lk_status *status);

/* Its coarse level, which lasts as long as it does. NULL if that cannot be made. */
const lk_bytes *lk_item_coarse(lk_item *item);

/* Appends its sketch. */
bool lk_item_sketch(lk_item *item, lk_buffer *sketch, lk_status *status);

/* ---- kept_set.c ---- */

/* A picture that duplicates may name. */
typedef struct lk_kept {
    /* NULL if it is only a hash. */
    lk_item *item;
    const char *path;
} lk_kept;

/* One picture of a batch. The caller fills the first two fields and zeroes the rest. It owns its
 * pointers. */
typedef struct lk_batch_entry {
    lk_file *file;
    /* Its position in the scan. */
    uint64_t scan_index;
    lk_finding finding;
    /* NULL for an error, and without a catalog. */
    lk_item *item;
    /* The kept picture of a duplicate, or NULL if this run has not seen it. The kept set owns it.
     */
    const lk_kept *original;

    /* NULL if it is not searched for. */
    struct lk_kept_collection *collection;
    char *id;
    bool is_id_taken;
    lk_item_key key;
    lk_buffer sketch;
    /* Empty unless it goes to a shared collection. */
    char origin[LK_ORIGIN_BYTES];
    /* The scorer's matches, in its order. Each id has a terminator. */
    lk_match *matches;
    size_t match_count;
} lk_batch_entry;

typedef struct lk_kept_collection {
    lk_scorer scorer;
    /* To lk_kept, by id. */
    lk_tree_map kept;
} lk_kept_collection;

typedef struct lk_kept_set {
    /* Set it before opening. With NULL, nothing is verified. */
    lk_catalog *catalog;
    const lk_dedupe_options *options;
    /* A server's collection, if there is one. It holds only the files' own hashes, so animations
     * that begin blank still go to the local one. */
    lk_kept_collection shared;
    lk_kept_collection local;
    lk_local_scorer *engine;
    /* Pictures are compared only with the references, and are not added to them. */
    bool only_compares;
    bool has_bare_hashes;
    /* To lk_kept, by SHA-256. */
    lk_tree_map featureless;
    /* To a reference's item, by the digest of its hash and its size. */
    lk_tree_map hashes;
    uint64_t last_id;
    uint64_t moved;
} lk_kept_set;

/* `set` starts zeroed, and is released whether or not this succeeds. The options have their
 * defaults filled in, and must outlast it. */
bool lk_kept_set_open(lk_kept_set *set, const lk_dedupe_options *options, lk_status *status);

/* Adds a picture of the `against` set. */
bool lk_kept_set_add_reference(lk_kept_set *set, const lk_file *file, lk_status *status);

/* Fills in each entry's `finding`, `item` and `original`. */
bool lk_kept_set_score(lk_kept_set *set, lk_batch_entry *entries, size_t count, lk_status *status);

void lk_kept_set_release(lk_kept_set *set);

/* Leaves it zeroed. */
void lk_batch_entry_release(lk_batch_entry *released);

/* ---- against.c ---- */

/* The paths of one set, and whether each has given a picture. It starts zeroed. */
typedef struct lk_path_set {
    const char **paths;
    size_t count;
    /* Two for each path: by its location, and by its name, for what lies behind a link in it. */
    lk_tree_map results;
    struct lk_path_result **result_of;
    size_t empty_count;
} lk_path_set;

/* It starts zeroed, and is released whether or not it could be opened. */
typedef struct lk_against {
    /* Those that are not hash lists. */
    lk_path_set scanned;
    lk_path_set inputs;
    size_t inputs_checked;
    /* The locations of the lists. */
    lk_tree_map listed;
    struct lk_open_list *lists;
    size_t list_count;
    size_t lists_read;
    lk_file row;
} lk_against;

static inline bool lk_has_against(const lk_dedupe_options *options) {
    return options->against_count > 0 || options->against_tables != NULL;
}

/* Takes the algorithm and the decoding from the hash lists, and fails if they disagree. */
bool lk_against_open(lk_against *against, lk_dedupe_options *options, lk_status *status);

/* The lists' next row, as if it were a file whose path is its id, and after those the next file of
 * `scan`, which is of `paths`. A bad row has the list's path. NULL at the end, and also, with
 * `status` filled, when reading cannot go on or one of the paths has given no picture. */
const lk_file *lk_against_next(lk_against *against, lk_scan *scan, lk_status *status);

/* The next file of `scan`, which is of the inputs. After the last, a failed one for each input path
 * that gave nothing. NULL as for lk_scan_next. */
const lk_file *lk_against_next_input(lk_against *against, lk_scan *scan, lk_status *status);

void lk_against_release(lk_against *against);

/* ---- drops.c ---- */

/* It starts zeroed, but for the first five. */
typedef struct lk_drops {
    lk_catalog *catalog;
    /* The loosest lk_grade that may be dropped. */
    uint32_t accept;
    bool has_against;
    /* As in lk_dedupe_options. */
    const lk_choice *choices;
    size_t choice_count;
    /* What the run knows of each file that the choices name, by its location. */
    lk_tree_map chosen_files;
    /* The files on disk that must stay, by any name. */
    lk_tree_map protected_files;
    lk_buffer duplicates;
    /* NULL until they are decided. */
    lk_drop *decided;
    size_t count;
} lk_drops;

/* These three return false when out of memory. `number` is the index of the finding. */
bool lk_drops_open(lk_drops *drops);
bool lk_drops_add_reference(lk_drops *drops, const lk_file *file);
bool lk_drops_add(lk_drops *drops, const lk_batch_entry *scored, uint64_t number);

/* Fills `decided`, once every file has been added. A later call only checks for files
 * that have changed. */
bool lk_drops_decide(lk_drops *drops, lk_status *status);

void lk_drops_release(lk_drops *drops);

#endif
