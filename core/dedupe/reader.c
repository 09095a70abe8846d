/* What a scan's worker does with one file, archive member or row: reads it, or finds it in the
 * cache, and then hashes it. */
#include "dedupe/internal.h"
#include "image/image.h"

#include <lookalike/clock.h>
#include <lookalike/verify.h>

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A plain file, or else a member. */
typedef struct input {
    int file;
    lk_unpacker *unpacker;
} input;

static uint64_t most_pixels(const lk_scan_shared *shared) {
    uint64_t chosen = shared->options.hashing.limits.max_pixels;
    return chosen != 0 ? chosen : LK_DEFAULT_MAX_PIXELS;
}

/* The largest file: 4 bytes for each pixel of the default limit, or 8 for each of a raised limit.
 */
static uint64_t most_bytes(const lk_scan_shared *shared) {
    uint64_t pixels = most_pixels(shared);
    return pixels <= LK_DEFAULT_MAX_PIXELS ? 1 << 30
           : pixels < SIZE_MAX / 32        ? 8 * pixels
                                           : SIZE_MAX / 4;
}

static bool fail_too_large(lk_file_reader *reader) {
    return lk_fail(&reader->file.status, LK_RESOURCE_EXHAUSTED, "file_too_large",
                   "the file is larger than a picture may be, which is %" PRIu64 " MiB",
                   most_bytes(reader->shared) >> 20);
}

static void reserve_memory(lk_file_reader *reader, uint64_t size) {
    if (reader->large_bytes == 0) {
        reader->large_bytes = lk_reserve_file_memory(reader->shared->large_files, size);
    }
}

static void release_memory(lk_file_reader *reader) {
    if (reader->large_bytes > 0) {
        lk_buffer_release(&reader->content);
        lk_budget_give_back(reader->shared->large_files, reader->large_bytes);
        reader->large_bytes = 0;
    }
}

static ssize_t read_plain(int file, uint8_t *bytes, size_t size, lk_status *status) {
    size_t done = 0;
    while (done < size) {
        ssize_t count = read(file, bytes + done, size - done);
        if (count == 0) {
            break;
        }
        if (count < 0 && errno != EINTR) {
            lk_fail_unreadable(status, errno);
            return -1;
        }
        done += count > 0 ? (size_t)count : 0;
    }
    return (ssize_t)done;
}

/* Reads until the content has `size` bytes, or the input ends. */
static bool read_up_to(lk_file_reader *reader, input from, size_t size) {
    lk_status *status = &reader->file.status;
    size_t before = reader->content.size;
    if (size <= before) {
        return true;
    }
    uint8_t *space = lk_buffer_extend(&reader->content, size - before);
    if (space == NULL) {
        return lk_fail_memory(status);
    }
    ssize_t count = from.unpacker != NULL
                        ? lk_unpacker_read(from.unpacker, space, size - before, status)
                        : read_plain(from.file, space, size - before, status);
    reader->content.size = before + (count > 0 ? (size_t)count : 0);
    return count >= 0;
}

static lk_bytes content_of(const lk_file_reader *reader) {
    return reader->borrowed.data != NULL ? reader->borrowed
                                         : (lk_bytes){reader->content.data, reader->content.size};
}

/* Asking for a byte too many makes libarchive reach the end, where it checks a zip's checksum. */
static bool read_member(lk_file_reader *reader, input from, uint64_t stated_size) {
    uint64_t limit = stated_size != LK_UNKNOWN_SIZE ? stated_size : most_bytes(reader->shared);
    if (limit > most_bytes(reader->shared)) {
        return fail_too_large(reader);
    }
    for (uint64_t size = stated_size != LK_UNKNOWN_SIZE ? limit : 1 << 18;; size *= 2) {
        size = size < limit ? size : limit;
        reserve_memory(reader, size > LK_SMALL_FILE_BYTES ? limit : 0);
        if (!read_up_to(reader, from, size + 1)) {
            return false;
        }
        if (reader->content.size <= size) {
            return true;
        }
        if (size == limit) {
            return stated_size == LK_UNKNOWN_SIZE
                       ? fail_too_large(reader)
                       : lk_fail(&reader->file.status, LK_INVALID_ARGUMENT, "bad_archive",
                                 "cannot be unpacked: it is longer than the archive says");
        }
    }
}

static bool read_whole_file(lk_file_reader *reader, input from) {
    const lk_file_stamp *before = &reader->file.stamp;
    if (before->size > most_bytes(reader->shared)) {
        return fail_too_large(reader);
    }
    reserve_memory(reader, before->size);
    struct stat state;
    if (!read_up_to(reader, from, before->size)) {
        return false;
    }
    if (fstat(from.file, &state) != 0) {
        return lk_fail_unreadable(&reader->file.status, errno);
    }
    lk_file_stamp after = lk_stamp_of(&state);
    return (after.size == before->size && after.modified_ns == before->modified_ns) ||
           lk_fail(&reader->file.status, LK_UNAVAILABLE, "file_changed",
                   "the file changed while it was being read");
}

static bool is_wanted(const lk_file_reader *reader) {
    const lk_scan_options *options = &reader->shared->options;
    return options->wanted == NULL || options->wanted(options->context, reader->file.path);
}

static bool is_featureless(const lk_file_reader *reader) {
    return reader->value.hashed.quality < LK_LEAST_QUALITY;
}

static bool needs_digest(const lk_file_reader *reader) {
    return reader->shared->options.digest_all || is_featureless(reader);
}

static bool lacks_facts(const lk_file_reader *reader) {
    return reader->shared->extras.with_facts && !reader->has_facts;
}

static bool lacks_detail_hash(const lk_file_reader *reader) {
    return reader->shared->extras.with_detail_hashes && is_featureless(reader) &&
           !reader->has_detail_hash;
}

static bool lacks_middle_hash(const lk_file_reader *reader) {
    return reader->shared->extras.with_middle_hashes && !reader->has_middle_hash;
}

/* A member of a stream may be verified by its sketch, so it shares no notes with an equal file. */
static void identify(lk_file_reader *reader) {
    lk_file_cache_id(&reader->key, &reader->value, reader->cache_id);
    reader->cache_id[0] ^= reader->file.place.storage == LK_STORED_IN_STREAM;
    reader->file.cache_id = (lk_bytes){reader->cache_id, sizeof reader->cache_id};
}

/* False only once enough of the file has been read to tell. */
static bool may_be_deep(const lk_file_reader *reader) {
    lk_bytes content = content_of(reader);
    lk_image_facts facts;
    return content.size == 0 ||
           (lk_image_may_be_deep(content) &&
            (content.size != reader->value.size ||
             !lk_image_read_facts(content, &facts, &(lk_status){0}) || facts.bits > 8));
}

/* An old hash of a file with deep samples is made again. Any other is stored as a current one. */
static bool is_current(lk_file_reader *reader) {
    if (reader->value.has_fixed_scale && !may_be_deep(reader)) {
        reader->value.has_fixed_scale = false;
        lk_file_cache_put_hash(reader->shared->extras.cache, &reader->key, &reader->value);
        reader->value.former_row = 0;
    }
    return !reader->value.has_fixed_scale;
}

/* A picture over the current pixel limit is read again, to fail as it would without a cache. */
static bool is_within_limit(const lk_file_reader *reader) {
    const lk_image_info *image = &reader->value.hashed.image;
    return (uint64_t)image->width * image->height <= most_pixels(reader->shared);
}

static void find_notes(lk_file_reader *reader) {
    lk_file_cache *cache = reader->shared->extras.cache;
    identify(reader);
    lk_bytes id = reader->file.cache_id;
    reader->has_facts =
        lacks_facts(reader) && lk_file_cache_find_note(cache, LK_NOTE_FACTS, id, &reader->facts);
    reader->has_detail_hash =
        lacks_detail_hash(reader) &&
        lk_file_cache_find_noted_hash(cache, LK_NOTE_DETAIL_HASH, id, &reader->detail_hash);
    reader->has_middle_hash =
        lacks_middle_hash(reader) &&
        lk_file_cache_find_noted_hash(cache, LK_NOTE_MIDDLE_HASH, id, &reader->middle_hash);
}

/* Whether the cache has all that is needed, so that the file need not be read. */
static bool is_cached(lk_file_reader *reader) {
    lk_file_cache *cache = reader->shared->extras.cache;
    reader->was_cached = cache != NULL &&
                         lk_file_cache_find_hash(cache, &reader->key, &reader->value) &&
                         (reader->value.has_sha256 || !needs_digest(reader)) &&
                         is_within_limit(reader) && is_current(reader);
    if (!reader->was_cached) {
        return false;
    }
    if (reader->value.former_row != 0) {
        lk_file_cache_put_hash(cache, &reader->key, &reader->value);
    }
    find_notes(reader);
    return !lacks_facts(reader) && !lacks_detail_hash(reader) && !lacks_middle_hash(reader) &&
           !reader->shared->options.with_sketches;
}

/* Called when more of the file has been read. */
static bool is_cached_after_all(lk_file_reader *reader) {
    return reader->value.has_fixed_scale && is_cached(reader);
}

static void forget_cached(lk_file_reader *reader) {
    reader->was_cached = reader->has_facts = false;
    reader->has_detail_hash = reader->has_middle_hash = false;
    reader->value.has_fixed_scale = false;
    reader->file.cache_id = (lk_bytes){0};
}

/* A picture that is not read is an error. In a leak check, so is what may hold one. */
static lk_read_outcome fail_unread(lk_file_reader *reader, const char *cause) {
    lk_fail(&reader->file.status, LK_INVALID_ARGUMENT, "not_read", "%s, or exclude it", cause);
    return LK_READ_PICTURE;
}

static lk_read_outcome skip_unless_it_matters(lk_file_reader *reader, lk_bytes start) {
    static const char *const CAUSES[] = {
        [LK_UNREAD_PICTURE] = "a picture in a format that is not read; convert it",
        [LK_UNREAD_ARCHIVE] = "an archive of a kind that is not read; unpack it",
        [LK_UNREAD_HASH_LIST] = "a hash list is read only if its own path is given; name it too"};
    const lk_scan_options *options = &reader->shared->options;
    lk_unread_kind kind = lk_unread_kind_of(reader->file.path, start, options->input_count > 0);
    if (!options->is_leak_check && kind != LK_UNREAD_PICTURE) {
        return LK_READ_OTHER_FILE;
    }
    if (kind == LK_UNREAD_HASH_LIST && reader->file.archive.size > 0) {
        return fail_unread(reader, "a hash list in an archive is not read; unpack it and name it");
    }
    return kind == LK_UNREAD_HARMLESS ? LK_READ_OTHER_FILE : fail_unread(reader, CAUSES[kind]);
}

/* For a compressed file that is not a tar. */
static lk_read_outcome skip_compressed(lk_file_reader *reader, const char *path) {
    if (!reader->shared->options.is_leak_check) {
        return skip_unless_it_matters(reader, content_of(reader));
    }
    lk_file_stream stream = {.file = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC),
                             .size = reader->file.size,
                             .is_compressed = true,
                             .cancelled = &reader->shared->cancelled};
    const void *block = NULL;
    ssize_t size = stream.file >= 0 ? lk_file_stream_read(&stream, &block) : 0;
    size = size < LK_UNREAD_START_BYTES ? size : LK_UNREAD_START_BYTES;
    lk_read_outcome outcome = skip_unless_it_matters(
        reader, size > 0 ? (lk_bytes){block, (size_t)size} : content_of(reader));
    lk_file_stream_release(&stream);
    if (stream.file >= 0) {
        close(stream.file);
    }
    return outcome;
}

/* For a link that leads nowhere, or out of its archive. One with no extension may be to a folder.
 */
static lk_read_outcome skip_broken_link(lk_file_reader *reader, lk_name_kind named) {
    lk_bytes path = reader->file.path;
    bool matters = strchr(basename((const char *)path.data), '.') == NULL ||
                   (named != LK_NAMED_OTHER && named != LK_NAMED_COMPOUND) ||
                   lk_is_named_unreadable_picture(path);
    return reader->shared->options.is_leak_check && matters
               ? fail_unread(reader, "a link to something that is not there; restore that")
               : LK_READ_OTHER_FILE;
}

/* For a file whose start is not a picture's. */
static lk_read_outcome skip_non_picture(lk_file_reader *reader, input from, lk_name_kind named) {
    lk_bytes start = content_of(reader);
    /* macOS leaves its metadata in such files, as ._NAME beside each NAME. */
    bool is_apple_double = start.size >= 4 && memcmp(start.data, "\0\5\26\7", 4) == 0;
    if (named != LK_NAMED_PICTURE || is_apple_double) {
        bool needs_more = reader->shared->options.is_leak_check && start.size == LK_START_BYTES;
        return needs_more && !read_up_to(reader, from, LK_UNREAD_START_BYTES)
                   ? LK_READ_PICTURE
                   : skip_unless_it_matters(reader, content_of(reader));
    }
    lk_image_info info;
    (void)lk_image_probe(start, &info, &reader->file.status);
    return LK_READ_PICTURE;
}

/* The path and the location each get a terminator. */
static bool name_member(lk_file_reader *reader, lk_bytes member) {
    lk_file *file = &reader->file;
    lk_buffer *names = &reader->names;
    names->size = 0;
    const lk_bytes slash = lk_bytes_of("/");
    const lk_bytes end = {(const uint8_t *)"", 1};
    const lk_bytes parts[] = {file->path, slash, member, end, file->location, slash, member, end};
    for (size_t i = 0; i < sizeof parts / sizeof parts[0]; i++) {
        if (!lk_buffer_append(names, parts[i].data, parts[i].size)) {
            return lk_fail_memory(&file->status);
        }
    }
    file->archive = file->path;
    file->member = (lk_bytes){names->data + file->archive.size + 1, member.size};
    file->path = (lk_bytes){names->data, file->archive.size + 1 + member.size};
    file->location =
        (lk_bytes){names->data + file->path.size + 1, names->size - file->path.size - 2};
    return true;
}

static lk_exclusion exclusion_of_member(lk_file_reader *reader) {
    char *path = (char *)reader->names.data;
    return lk_exclusion_below(&reader->shared->options, path, path + reader->file.path.size + 1,
                              reader->file.member.size, false);
}

static lk_read_outcome read_from_archive(lk_file_reader *reader, lk_scan_source *source) {
    lk_archive_member member;
    if (!lk_unpacker_next(source->unpacker, &member, &reader->file.status)) {
        source->has_ended = true;
        return reader->file.status.code != LK_OK ? LK_READ_PICTURE : LK_READ_NOTHING;
    }
    if (!name_member(reader, member.name)) {
        return LK_READ_PICTURE;
    }
    lk_name_kind named = lk_name_kind_of(member.name);
    reader->file.size = member.place.size != LK_UNKNOWN_SIZE ? member.place.size : 0;
    reader->file.place = member.place;
    reader->key.member = member.place.member;
    if (!is_wanted(reader)) {
        return LK_READ_NOTHING;
    }
    lk_exclusion exclusion = exclusion_of_member(reader);
    if (exclusion != LK_INCLUDED) {
        return exclusion == LK_EXCLUDED ? LK_READ_EXCLUDED : LK_READ_TRASH;
    }
    if (!member.is_file) {
        return member.leads_outside ? skip_broken_link(reader, named) : LK_READ_OTHER_FILE;
    }
    if (named == LK_NAMED_COMPOUND) {
        return skip_unless_it_matters(reader, lk_bytes_of(""));
    }
    input from = {.unpacker = source->unpacker};
    if (is_cached(reader) || !read_up_to(reader, from, LK_START_BYTES) ||
        is_cached_after_all(reader)) {
        return LK_READ_PICTURE;
    }
    lk_archive_kind archive_kind = lk_archive_kind_of(content_of(reader));
    if (named != LK_NAMED_PICTURE && archive_kind != LK_ARCHIVE_NONE &&
        (archive_kind != LK_ARCHIVE_COMPRESSED || named == LK_NAMED_TAR)) {
        return reader->shared->options.is_leak_check
                   ? fail_unread(reader,
                                 "an archive inside an archive is not read; unpack the outer one")
                   : LK_READ_INNER_ARCHIVE;
    }
    if (lk_image_format(content_of(reader)) == NULL) {
        return skip_non_picture(reader, from, named);
    }
    if (reader->content.size < LK_START_BYTES || read_member(reader, from, member.place.size)) {
        reader->file.size = reader->content.size;
    }
    return LK_READ_PICTURE;
}

/* Takes over the file. */
static lk_read_outcome open_archive(lk_file_reader *reader, lk_scan_source *source, int file,
                                    lk_archive_kind archive_kind, lk_name_kind named) {
    /* An old tar has no magic, and a zip may start with a program. */
    if (archive_kind == LK_ARCHIVE_NONE) {
        archive_kind = named == LK_NAMED_ZIP ? LK_ARCHIVE_ZIP : LK_ARCHIVE_TAR;
    }
    source->unpacker = lk_unpacker_open(file, reader->file.size, archive_kind,
                                        &reader->shared->cancelled, &reader->file.status);
    if (source->unpacker != NULL) {
        source->has_ended = false;
        return LK_READ_NOTHING;
    }
    return archive_kind == LK_ARCHIVE_COMPRESSED && named == LK_NAMED_OTHER
               ? skip_compressed(reader, source->listed.path)
               : LK_READ_PICTURE;
}

static bool fail_special(lk_status *status) {
    return lk_fail(status, LK_INVALID_ARGUMENT, "not_a_file",
                   "this is a pipe, a socket or a device, not a plain file");
}

/* The path may lead elsewhere than when it was listed, so the file is stamped afresh. */
static int open_file(lk_file_reader *reader, lk_scan_source *source) {
    source->opened_ms = reader->opened_ms = lk_unix_ms();
    int file = open(source->listed.path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct stat state;
    if (file < 0 || fstat(file, &state) != 0) {
        lk_fail_unreadable(&reader->file.status, errno);
    } else if (!S_ISREG(state.st_mode)) {
        fail_special(&reader->file.status);
    } else {
        lk_file_stamp stamp = lk_stamp_of(&state);
        if (!lk_stamp_equal(&stamp, &reader->key.stamp)) {
            forget_cached(reader);
        }
        source->listed.stamp = reader->file.stamp = reader->key.stamp = stamp;
        reader->file.size = reader->file.stamp.size;
        return file;
    }
    if (file >= 0) {
        close(file);
    }
    return -1;
}

static bool is_expected(const lk_walk_entry *listed, lk_name_kind named) {
    return listed->is_given || (named != LK_NAMED_OTHER && named != LK_NAMED_COMPOUND);
}

static lk_read_outcome read_plain_file(lk_file_reader *reader, lk_scan_source *source,
                                       lk_name_kind named) {
    if (is_cached(reader)) {
        return LK_READ_PICTURE;
    }
    input from = {.file = open_file(reader, source)};
    if (from.file < 0) {
        bool vanished = reader->file.status.code == LK_NOT_FOUND;
        return vanished && !is_expected(&source->listed, named) ? LK_READ_OTHER_FILE
                                                                : LK_READ_PICTURE;
    }
    lk_read_outcome outcome = LK_READ_PICTURE;
    if (read_up_to(reader, from, LK_START_BYTES) && !is_cached_after_all(reader)) {
        /* A tar starts with a name, which may look like anything. */
        lk_archive_kind archive_kind = lk_archive_kind_of(content_of(reader));
        bool is_picture =
            archive_kind == LK_ARCHIVE_NONE && lk_image_format(content_of(reader)) != NULL;
        if (is_picture) {
            (void)(is_wanted(reader) && read_whole_file(reader, from));
        } else if (archive_kind != LK_ARCHIVE_NONE || named == LK_NAMED_TAR ||
                   named == LK_NAMED_ZIP) {
            return open_archive(reader, source, from.file, archive_kind, named);
        } else if (lk_has_magic(content_of(reader), 0, "PAR1") && named != LK_NAMED_PICTURE) {
            lk_fail(&reader->file.status, LK_INVALID_ARGUMENT, "not_read",
                    "this is a Parquet file. " LK_PARQUET_ADVICE);
            outcome = source->listed.is_given ? LK_READ_PICTURE : LK_READ_PARQUET;
        } else {
            outcome = skip_non_picture(reader, from, named);
        }
    }
    close(from.file);
    return outcome;
}

static lk_read_outcome read_listed(lk_file_reader *reader, lk_scan_source *source) {
    const lk_walk_entry *listed = &source->listed;
    lk_name_kind named = lk_name_kind_of(reader->file.path);
    switch (listed->kind) {
    case LK_WALK_FILE:
        return named == LK_NAMED_COMPOUND && !listed->is_given
                   ? skip_unless_it_matters(reader, lk_bytes_of(""))
                   : read_plain_file(reader, source, named);
    case LK_WALK_FOLDER_LINK:
        return LK_READ_FOLDER_LINK;
    case LK_WALK_UNREAD_FOLDER_LINK:
        return fail_unread(reader, "this link to a folder is not followed; name it too");
    case LK_WALK_EXCLUDED:
        return LK_READ_EXCLUDED;
    case LK_WALK_INPUT:
        return LK_READ_INPUT;
    case LK_WALK_TRASH:
        return LK_READ_TRASH;
    case LK_WALK_SPECIAL:
        fail_special(&reader->file.status);
        return is_expected(listed, named) ? LK_READ_PICTURE : LK_READ_OTHER_FILE;
    default:
        lk_fail_unreadable(&reader->file.status, listed->error);
        bool leads_nowhere = listed->kind == LK_WALK_UNREACHABLE &&
                             (listed->error == ENOENT || listed->error == ELOOP);
        if (!leads_nowhere || is_expected(listed, named)) {
            return LK_READ_PICTURE;
        }
        return listed->is_link ? skip_broken_link(reader, named) : LK_READ_OTHER_FILE;
    }
}

/* Whatever it is named and holds, it is taken for a picture. */
static void read_row_file(lk_file_reader *reader, const char *path) {
    lk_file *file = &reader->file;
    file->row_file = lk_bytes_of(path);
    struct stat state;
    if (stat(path, &state) != 0) {
        lk_fail_unreadable(&file->status, errno);
        return;
    }
    file->stamp = lk_stamp_of(&state);
    reader->key = (lk_file_cache_key){.location = path, .stamp = file->stamp};
    if (is_cached(reader)) {
        return;
    }
    input from = {.file = open_file(reader, &(lk_scan_source){.listed.path = path})};
    if (from.file >= 0) {
        (void)read_whole_file(reader, from);
        close(from.file);
    }
}

static lk_read_outcome read_row(lk_file_reader *reader, lk_table_batch *batch) {
    lk_file *file = &reader->file;
    const lk_table_row *row = batch->rows++;
    batch->count--;
    char number[24];
    (void)snprintf(number, sizeof number, "%" PRIu64, batch->first_number++);
    if (!name_member(reader, lk_bytes_of(number))) {
        return LK_READ_PICTURE;
    }
    if (row->fault != NULL) {
        lk_fail(&file->status, LK_INVALID_ARGUMENT, "bad_row", "%s", row->fault);
    } else if (row->file != NULL) {
        read_row_file(reader, row->file);
        if (file->status.code != LK_OK) {
            lk_fail(&file->status, file->status.code, file->status.reason, "%.160s: %s", row->file,
                    file->status.message);
        }
    } else {
        reader->borrowed = row->content;
        reader->key.location = NULL;
        file->size = row->content.size;
        file->place =
            (lk_place){.offset = (uintptr_t)row->content.data,
                       .storage = batch->is_lasting ? LK_STORED_IN_MEMORY : LK_STORED_IN_STREAM};
    }
    return LK_READ_PICTURE;
}

lk_read_outcome lk_file_reader_read(lk_file_reader *reader, lk_scan_source *source) {
    const lk_walk_entry *listed = &source->listed;
    reader->file = (lk_file){.path = lk_bytes_of(listed->path),
                             .location = lk_bytes_of(listed->location),
                             .size = listed->stamp.size,
                             .stamp = listed->stamp,
                             .is_link = listed->is_link,
                             .is_trash = listed->is_trash,
                             .place.storage = LK_STORED_PLAINLY};
    reader->key = (lk_file_cache_key){.location = listed->location, .stamp = listed->stamp};
    reader->content.size = 0;
    reader->opened_ms = source->opened_ms;
    reader->borrowed = (lk_bytes){0};
    forget_cached(reader);
    if (source->batch.count > 0) {
        source->has_ended = source->batch.count == 1;
        return read_row(reader, &source->batch);
    }
    source->has_ended = source->unpacker == NULL;
    lk_read_outcome outcome =
        source->has_ended ? read_listed(reader, source) : read_from_archive(reader, source);
    if (source->has_ended) {
        lk_unpacker_close(source->unpacker);
        source->unpacker = NULL;
    }
    if (outcome == LK_READ_PICTURE && !is_wanted(reader)) {
        release_memory(reader);
        return LK_READ_NOTHING;
    }
    return outcome;
}

static bool hash_picture(lk_file_reader *reader, lk_binary_hash *middle) {
    const lk_hash_options *hashing = &reader->shared->options.hashing;
    lk_picture picture = {LK_PICTURE_IMAGE, content_of(reader)};
    lk_binary_hash *whole = &reader->value.hashed;
    return lacks_middle_hash(reader)
               ? lk_binary_hash_with_middle(hashing, picture.bytes, whole, middle,
                                            &reader->file.status)
               : lk_binary_hash_picture(hashing, picture, whole, &reader->file.status);
}

/* Also fills `middle`, if that is wanted and the file is decoded. */
static bool hash_content(lk_file_reader *reader, lk_binary_hash *middle) {
    lk_file_cache_value *value = &reader->value;
    lk_bytes content = content_of(reader);
    lk_file_cache *cache = reader->key.location != NULL ? reader->shared->extras.cache : NULL;
    uint8_t digest[LK_SHA256_BYTES];
    if (cache != NULL) {
        lk_digest(content, digest);
    }
    reader->was_cached = cache != NULL &&
                         lk_file_cache_find_digest(cache, &reader->key, digest, value) &&
                         !value->has_fixed_scale && is_within_limit(reader);
    if (!reader->was_cached && !hash_picture(reader, middle)) {
        return false;
    }
    value->size = content.size;
    value->has_sha256 = cache != NULL || needs_digest(reader);
    if (cache != NULL) {
        memcpy(value->sha256, digest, sizeof digest);
    } else if (value->has_sha256) {
        lk_digest(content, value->sha256);
    }
    if (cache != NULL && lk_stamp_is_reliable(&reader->key.stamp, reader->opened_ms)) {
        lk_file_cache_put_hash(cache, &reader->key, value);
        if (reader->was_cached) {
            find_notes(reader);
        } else {
            identify(reader);
        }
    }
    return true;
}

static bool copy_note(lk_file_reader *reader, lk_bytes note, lk_buffer *copy) {
    copy->size = 0;
    return lk_buffer_append(copy, note.data, note.size) || lk_fail_memory(&reader->file.status);
}

static bool read_facts(lk_file_reader *reader) {
    lk_image_facts facts;
    if (!lk_image_read_facts(content_of(reader), &facts, &reader->file.status)) {
        return false;
    }
    lk_bytes note = {(const uint8_t *)&facts, lk_image_facts_size(&facts)};
    if (reader->file.cache_id.size > 0) {
        lk_file_cache_put_note(reader->shared->extras.cache, LK_NOTE_FACTS, reader->file.cache_id,
                               note);
    }
    reader->has_facts = copy_note(reader, note, &reader->facts);
    return reader->has_facts;
}

/* One without detail is noted as empty. */
static bool note_hash(lk_file_reader *reader, lk_note_topic topic, const lk_binary_hash *hashed,
                      lk_buffer *copy) {
    lk_bytes hash = {hashed->bytes, hashed->quality >= LK_LEAST_QUALITY ? hashed->size : 0};
    if (reader->file.cache_id.size > 0) {
        lk_file_cache_put_noted_hash(reader->shared->extras.cache, topic, reader->file.cache_id,
                                     hash);
    }
    return copy_note(reader, hash, copy);
}

static bool hash_detail(lk_file_reader *reader) {
    lk_binary_hash hashed;
    reader->has_detail_hash =
        lk_binary_hash_first_detail(&reader->shared->options.hashing, content_of(reader), &hashed,
                                    &reader->file.status) &&
        note_hash(reader, LK_NOTE_DETAIL_HASH, &hashed, &reader->detail_hash);
    return reader->has_detail_hash;
}

/* `middle` is empty if the whole picture's hash came from the cache. */
static bool hash_middle(lk_file_reader *reader, lk_binary_hash *middle) {
    reader->has_middle_hash = (middle->size > 0 || hash_picture(reader, middle)) &&
                              note_hash(reader, LK_NOTE_MIDDLE_HASH, middle, &reader->middle_hash);
    return reader->has_middle_hash;
}

static lk_bytes bytes_if(bool is_filled, const lk_buffer *buffer) {
    return is_filled ? (lk_bytes){buffer->data, buffer->size} : (lk_bytes){0};
}

/* Returns the sketch, for the caller to free. */
static uint8_t *add_hash(lk_file_reader *reader) {
    lk_file *file = &reader->file;
    const lk_file_cache_value *value = &reader->value;
    uint8_t *sketch = NULL;
    size_t sketch_size = 0;
    lk_binary_hash middle;
    middle.size = 0;
    (void)is_cached_after_all(reader);
    if ((!reader->was_cached && !hash_content(reader, &middle)) ||
        (lacks_middle_hash(reader) && !hash_middle(reader, &middle)) ||
        (lacks_facts(reader) && !read_facts(reader)) ||
        (lacks_detail_hash(reader) && !hash_detail(reader)) ||
        (reader->shared->options.with_sketches &&
         !lk_sketch_picture((lk_picture){LK_PICTURE_IMAGE, content_of(reader)},
                            &reader->shared->options.hashing.limits, &sketch, &sketch_size,
                            &file->status))) {
        return NULL;
    }
    file->size = value->size;
    file->hash = (lk_bytes){value->hashed.bytes, value->hashed.size};
    file->quality = value->hashed.quality;
    file->sha256 = (lk_bytes){value->sha256, needs_digest(reader) ? LK_SHA256_BYTES : 0};
    file->width = value->hashed.image.width;
    file->height = value->hashed.image.height;
    file->is_damaged = value->hashed.image.is_damaged;
    file->sketch = (lk_bytes){sketch, sketch_size};
    file->facts = bytes_if(reader->has_facts, &reader->facts);
    file->detail_hash = bytes_if(reader->has_detail_hash, &reader->detail_hash);
    file->middle_hash = bytes_if(reader->has_middle_hash, &reader->middle_hash);
    return sketch;
}

/* Returns the preview, for the caller to free. */
static uint8_t *add_preview(lk_file_reader *reader) {
    const lk_scan_options *options = &reader->shared->options;
    lk_file *file = &reader->file;
    lk_image_info info;
    if (!lk_image_probe(content_of(reader), &info, &file->status)) {
        return NULL;
    }
    file->width = info.width;
    file->height = info.height;
    file->content = content_of(reader);
    uint8_t *made = NULL;
    size_t size = 0;
    bool is_made = options->preview(options->context, file, &made, &size, &file->status);
    file->content = is_made ? (lk_bytes){made, size} : (lk_bytes){0};
    return made;
}

/* A featureless picture is never verified, and a cached one has not been read. */
static bool spill(lk_file_reader *reader, lk_status *status) {
    const lk_scan_shared *shared = reader->shared;
    lk_file *file = &reader->file;
    bool is_blank = file->hash.size > 0 && is_featureless(reader) && file->detail_hash.size == 0;
    if (shared->extras.spill == NULL || file->status.code != LK_OK ||
        file->place.storage != LK_STORED_IN_STREAM || content_of(reader).size == 0 || is_blank) {
        return true;
    }
    /* A sketch would take a table several times as long as the same pictures in a folder. */
    if (reader->borrowed.data != NULL) {
        return lk_spill_file(shared->extras.spill, reader->borrowed, &file->place, status);
    }
    if (!lk_spill_picture(shared->extras.spill, content_of(reader), &shared->options.hashing.limits,
                          &file->place, status)) {
        return false;
    }
    if (file->place.storage == LK_SPILLED_SKETCH) {
        lk_digest(content_of(reader), reader->value.sha256);
        file->sha256 = (lk_bytes){reader->value.sha256, LK_SHA256_BYTES};
    }
    return true;
}

lk_file *lk_file_reader_finish(lk_file_reader *reader, lk_status *status) {
    uint8_t *made = NULL;
    if (reader->file.status.code == LK_OK) {
        switch (reader->shared->options.work) {
        case LK_SCAN_HASH:
            made = add_hash(reader);
            break;
        case LK_SCAN_READ:
            reader->file.content = content_of(reader);
            break;
        case LK_SCAN_PREVIEW:
            made = add_preview(reader);
            break;
        }
    }
    reader->file.place.size = reader->file.size;
    lk_file *copy = NULL;
    if (spill(reader, status) && (copy = lk_file_copy(&reader->file)) == NULL) {
        lk_fail_memory(status);
    }
    free(made);
    release_memory(reader);
    return copy;
}

void lk_file_reader_release(lk_file_reader *reader) {
    release_memory(reader);
    lk_buffer_release(&reader->names);
    lk_buffer_release(&reader->facts);
    lk_buffer_release(&reader->detail_hash);
    lk_buffer_release(&reader->middle_hash);
    lk_buffer_release(&reader->content);
}
