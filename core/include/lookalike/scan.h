/* Finds the pictures in files, folders and archives, and reads or hashes them on many threads. They
 * come back in an order that does not depend on how many. */
#ifndef LOOKALIKE_SCAN_H
#define LOOKALIKE_SCAN_H

#include <lookalike/hash.h>

typedef struct lk_scan lk_scan;
struct lk_file;

/* What is done with each picture. */
typedef enum lk_scan_work { LK_SCAN_HASH, LK_SCAN_READ, LK_SCAN_PREVIEW } lk_scan_work;

#define LK_PARQUET_ADVICE "To read the pictures in Parquet, use python -m lookalike dedupe"

/* A row of a table. It has a picture's bytes, unless it has one of the other two. */
typedef struct lk_table_row {
    lk_bytes content;
    /* The absolute path of a picture. */
    const char *file;
    /* Why it has no picture. */
    const char *fault;
} lk_table_row;

/* Consecutive rows, whose paths are TABLE/NUMBER. */
typedef struct lk_table_batch {
    const char *table;
    const char *location;
    uint64_t first_number;
    const lk_table_row *rows;
    size_t count;
    /* The pictures' bytes stay where they are until the run ends, and so need no spill. */
    bool is_lasting;
} lk_table_batch;

/* A scan is done with a batch by the time that it asks for the one this many later. */
enum { LK_HELD_BATCHES = 4 };

/* The caller's reader of tables. One thread of the scan calls it, and its failure ends the scan. */
typedef struct lk_table_reader {
    /* Offers a Parquet file that the paths lead to. One that is not taken is skipped. */
    bool (*offer)(void *context, const char *path, const char *location, bool *is_taken,
                  lk_status *status);
    /* Called after the last offer, until it gives an empty batch. */
    bool (*next)(void *context, lk_table_batch *batch, lk_status *status);
    void *context;
} lk_table_reader;

/* Zero gives each field its default. What it points to must outlast the scan. */
typedef struct lk_scan_options {
    const char *const *paths;
    size_t path_count;
    /* Globs. One without a slash matches the name of a file or a folder, also in an archive. One
     * with a slash matches the end of its path, or all of its location. */
    const char *const *exclude;
    size_t exclude_count;
    /* If not NULL, its rows come after the files. Only the files that rows name are cached. */
    const lk_table_reader *tables;
    /* The paths of a set that is compared with this one. One that is found in a folder is left out,
     * unless it is also among `paths`. */
    const char *const *inputs;
    size_t input_count;
    /* The paths are one set of a leak check. What may hold a picture, and is not read, then comes
     * back as a failed picture. With `inputs`, so does a hash list, and links to folders are
     * followed. */
    bool is_leak_check;
    /* Skips trash folders and thumbnail caches, unless one of the paths leads into them. */
    bool skip_trash;
    lk_scan_work work;
    lk_hash_options hashing;
    /* With LK_SCAN_HASH: work out every file's `sha256`, not only a featureless one's. */
    bool digest_all;
    /* With LK_SCAN_HASH: make the `sketch` of each picture. The cache keeps none, so every file is
     * read. */
    bool with_sketches;
    /* With LK_SCAN_HASH: a file that keeps the hashes of unchanged files from one scan to the next.
     */
    const char *cache;
    /* With LK_SCAN_PREVIEW: makes what the file will have as its `content`, which the scan frees.
     * The file has its size in pixels, and its own bytes as `content`. Called from any thread. */
    bool (*preview)(void *context, const struct lk_file *file, uint8_t **made, size_t *size,
                    lk_status *status);
    /* Default: lk_usable_cpus(). */
    size_t jobs;
    /* If not NULL, a file for which it returns false is skipped unread. Called from any thread. */
    bool (*wanted)(void *context, lk_bytes path);
    void *context;
} lk_scan_options;

/* Which file on disk a path led to, and in what state. */
typedef struct lk_file_stamp {
    uint64_t device;
    uint64_t inode;
    uint64_t size;
    uint64_t modified_ns;
    uint64_t changed_ns;
} lk_file_stamp;

typedef enum lk_storage {
    /* A hash list's row that has no sketch. */
    LK_STORED_NOWHERE,
    /* In the plain file or the archive. */
    LK_STORED_PLAINLY,
    LK_STORED_DEFLATED,
    /* In a lasting batch of rows. The offset is an address. */
    LK_STORED_IN_MEMORY,
    /* Only by unpacking the archive from its start, as in a compressed tar. Or in another batch. */
    LK_STORED_IN_STREAM,
    /* In dedupe's temporary file. */
    LK_SPILLED_FILE,
    LK_SPILLED_SKETCH,
} lk_storage;

/* Where a picture can be read again. */
typedef struct lk_place {
    /* Its number in its archive, from 1, since names can repeat. 0 for a plain file. */
    uint64_t member;
    uint64_t offset;
    /* Once it is unpacked. */
    uint64_t size;
    lk_storage storage;
} lk_place;

/* A picture, or something that should have been one. */
typedef struct lk_file {
    /* Any bytes but NUL. For a member of an archive it is ARCHIVE/MEMBER. */
    lk_bytes path;
    /* Empty for a plain file. */
    lk_bytes archive;
    lk_bytes member;
    /* `path` made absolute, with no links among its folders. No two plain files share one. */
    lk_bytes location;
    uint64_t size;
    /* Of the plain file, or of the archive. */
    lk_file_stamp stamp;
    /* The plain file's path is a symbolic link. */
    bool is_link;
    /* With `skip_trash`: it lies in a trash folder or a thumbnail cache, or is a link into one. */
    bool is_trash;
    /* Why it could not be read. The fields below mean something only if its code is LK_OK. */
    lk_status status;
    /* With LK_SCAN_HASH. The hash is bytes, not hex. */
    lk_bytes hash;
    uint32_t quality;
    lk_bytes sha256;
    uint32_t width;
    uint32_t height;
    /* As in lk_image_info. */
    bool is_damaged;
    lk_bytes sketch;
    /* The file's bytes with LK_SCAN_READ, and its preview with LK_SCAN_PREVIEW. */
    lk_bytes content;
    /* The rest is for dedupe. */
    lk_place place;
    /* The stored part of an lk_image_facts. */
    lk_bytes facts;
    /* The file that a table's row names. */
    lk_bytes row_file;
    /* For an animation that begins blank: the hash of its first frame with detail. */
    lk_bytes detail_hash;
    /* In a leak check: the hash of the square that a training transform keeps, if it has detail. */
    lk_bytes middle_hash;
    /* The cache's id for this state of the file. Empty if it must not be cached. */
    lk_bytes cache_id;
} lk_file;

typedef struct lk_scan_progress {
    /* Pictures that are done, failed ones included, and how many of them were in the cache. */
    uint64_t pictures;
    uint64_t cached;
    /* Files that are not pictures. Among them are the links to folders that were found in folders,
     * the archives that were found in archives, and Parquet files: none is entered. */
    uint64_t skipped;
    uint64_t folder_links;
    uint64_t inner_archives;
    uint64_t parquet_files;
    /* Files and folders that `exclude`, `inputs` and `skip_trash` left out. A folder counts once.
     */
    uint64_t excluded;
    uint64_t inputs;
    uint64_t trash;
    /* Bytes of plain files and of archives. The total grows until `total_is_final`. */
    uint64_t bytes_done;
    uint64_t bytes_total;
    bool total_is_final;
} lk_scan_progress;

/* Fails if none of the paths exists. Otherwise a missing one comes back as a failed picture. */
lk_scan *lk_scan_start(const lk_scan_options *options, lk_status *status);

/* Waits for the next picture, which lasts until the next call. NULL at the end, and also, with
 * `status` filled, when the scan cannot go on. */
const lk_file *lk_scan_next(lk_scan *scan, lk_status *status);

/* These two may be called from any thread. After a cancel, lk_scan_next fails with LK_CANCELLED. */
lk_scan_progress lk_scan_measure(const lk_scan *scan);
void lk_scan_cancel(lk_scan *scan);

/* Flushes the cache. A cache failure does not stop the scan: this reports it. */
bool lk_scan_save(lk_scan *scan, lk_status *status);

/* Stops the threads, and saves the cache. Accepts NULL. */
void lk_scan_destroy(lk_scan *scan);

#endif
