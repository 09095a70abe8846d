#include "dedupe/unpack.h"

#include "dedupe/file.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

/* An archive may unpack to FREE_BYTES plus MOST_RATIO times its size. Deflate cannot pass 1,032
 * to 1, so no honest zip or gzip does more. */
enum { FREE_BYTES = 1 << 30, MOST_RATIO = 1100, BLOCK_BYTES = 64 * 1024 };

struct lk_unpacker {
    struct archive *archive;
    const atomic_bool *cancelled;
    /* libarchive converts names to the thread's locale. Under "C" it leaves those of a tar as they
     * are, but loses those of a zip, which need UTF-8. */
    locale_t locale;
    int file;
    uint64_t size;
    uint64_t offset;
    uint64_t passed;
    uint64_t allowance;
    uint64_t bytes_read;
    uint64_t members;
    bool has_failed;
    char substitute_name[32];
    uint8_t block[BLOCK_BYTES];
};

static bool has_at(lk_bytes start, size_t offset, const char *magic, size_t size) {
    return start.size >= offset + size && memcmp(start.data + offset, magic, size) == 0;
}

lk_packing lk_packing_of(lk_bytes start) {
    if (has_at(start, 0, "PK\3\4", 4) || has_at(start, 0, "PK\5\6", 4)) {
        return LK_PACKED_ZIP;
    }
    if (has_at(start, 257, "ustar\00000", 8) || has_at(start, 257, "ustar  ", 8)) {
        return LK_PACKED_TAR;
    }
    bool compressed = has_at(start, 0, "\x1f\x8b\x08", 3) || has_at(start, 0, "BZh", 3) ||
                      has_at(start, 0, "\3757zXZ", 6) || has_at(start, 0, "\x28\xb5\x2f\xfd", 4) ||
                      has_at(start, 0, "\x04\x22\x4d\x18", 4) ||
                      has_at(start, 0, "\x50\x2a\x4d\x18", 4);
    return compressed ? LK_COMPRESSED : LK_NOT_PACKED;
}

static la_ssize_t read_block(struct archive *archive, void *context, const void **block) {
    lk_unpacker *unpacker = context;
    ssize_t size = -1;
    errno = ECANCELED;
    if (!atomic_load(unpacker->cancelled)) {
        size = pread(unpacker->file, unpacker->block, BLOCK_BYTES, (off_t)unpacker->offset);
    }
    if (size < 0) {
        int error = errno;
        char words[128];
        archive_set_error(archive, error, "%s", strerror_r(error, words, sizeof words));
        return -1;
    }
    unpacker->offset += (uint64_t)size;
    *block = unpacker->block;
    return size;
}

/* It stops at the end of the file, so that an archive that is cut short is noticed. */
static la_int64_t skip_bytes(struct archive *archive, void *context, la_int64_t wanted) {
    (void)archive;
    lk_unpacker *unpacker = context;
    uint64_t left = unpacker->offset < unpacker->size ? unpacker->size - unpacker->offset : 0;
    uint64_t skipped = (uint64_t)wanted < left ? (uint64_t)wanted : left;
    unpacker->offset += skipped;
    return (la_int64_t)skipped;
}

static la_int64_t seek_to(struct archive *archive, void *context, la_int64_t offset, int whence) {
    (void)archive;
    lk_unpacker *unpacker = context;
    uint64_t base = whence == SEEK_END ? unpacker->size : whence == SEEK_CUR ? unpacker->offset : 0;
    uint64_t target = base + (uint64_t)offset;
    if (target > INT64_MAX) {
        return ARCHIVE_FATAL;
    }
    unpacker->offset = target;
    return (la_int64_t)target;
}

static bool fail(lk_unpacker *unpacker, const char *what, lk_status *status) {
    const char *cause = archive_error_string(unpacker->archive);
    cause = cause != NULL ? cause : "it is damaged or cut short";
    return lk_fail(status, LK_INVALID_ARGUMENT, "bad_archive", "%s: %.*s", what,
                   (int)strcspn(cause, "\n"), cause);
}

static bool fail_bomb(lk_unpacker *unpacker, lk_status *status) {
    unpacker->has_failed = true;
    return lk_fail(status, LK_RESOURCE_EXHAUSTED, "archive_bomb",
                   "the archive unpacks to over %d times its size, so the rest of it is left "
                   "unread",
                   MOST_RATIO);
}

static void support_formats(struct archive *archive, lk_packing packing) {
    if (packing == LK_PACKED_ZIP) {
        archive_read_support_format_zip(archive);
        return;
    }
    archive_read_support_format_tar(archive);
    if (packing == LK_PACKED_TAR) {
        /* As `cat a.tar b.tar` makes them. Compressed, the zeros between might never end. */
        archive_read_set_format_option(archive, "tar", "read_concatenated_archives", "1");
        return;
    }
    archive_read_support_filter_gzip(archive);
    archive_read_support_filter_bzip2(archive);
    archive_read_support_filter_xz(archive);
    archive_read_support_filter_zstd(archive);
    archive_read_support_filter_lz4(archive);
}

static bool start(lk_unpacker *unpacker, lk_packing packing, lk_status *status) {
    unpacker->locale =
        newlocale(LC_CTYPE_MASK, packing == LK_PACKED_ZIP ? "C.UTF-8" : "C", (locale_t)0);
    struct archive *archive = unpacker->archive = archive_read_new();
    if (archive == NULL) {
        return lk_fail_memory(status);
    }
    support_formats(archive, packing);
    archive_read_set_read_callback(archive, read_block);
    archive_read_set_skip_callback(archive, skip_bytes);
    archive_read_set_seek_callback(archive, seek_to);
    archive_read_set_callback_data(archive, unpacker);
    return archive_read_open1(archive) == ARCHIVE_OK ||
           fail(unpacker, "cannot be read as an archive", status);
}

lk_unpacker *lk_unpacker_open(int file, uint64_t size, lk_packing packing,
                              const atomic_bool *cancelled, lk_status *status) {
    lk_unpacker *unpacker = calloc(1, sizeof *unpacker);
    if (unpacker == NULL) {
        close(file);
        lk_fail_memory(status);
        return NULL;
    }
    unpacker->file = file;
    unpacker->size = size;
    unpacker->cancelled = cancelled;
    unpacker->allowance = size < UINT64_C(1) << 50 ? FREE_BYTES + MOST_RATIO * size : INT64_MAX;
    if (!start(unpacker, packing, status)) {
        lk_unpacker_close(unpacker);
        return NULL;
    }
    return unpacker;
}

static int read_header(lk_unpacker *unpacker, struct archive_entry **entry, const char **name) {
    locale_t former = uselocale(unpacker->locale);
    int code = archive_read_next_header(unpacker->archive, entry);
    *name = code == ARCHIVE_OK || code == ARCHIVE_WARN ? archive_entry_pathname(*entry) : NULL;
    uselocale(former);
    return code;
}

static uint64_t stored_size(struct archive_entry *entry) {
    if (archive_entry_sparse_reset(entry) == 0) {
        return (uint64_t)archive_entry_size(entry);
    }
    uint64_t size = 0;
    la_int64_t offset = 0;
    la_int64_t length = 0;
    while (archive_entry_sparse_next(entry, &offset, &length) == ARCHIVE_OK) {
        size += (uint64_t)length;
    }
    return size;
}

/* Whatever a compressed tar holds must be unpacked even to be passed over. */
static bool would_overflow(const lk_unpacker *unpacker, struct archive_entry *entry) {
    return archive_filter_count(unpacker->archive) > 1 &&
           (uint64_t)archive_filter_bytes(unpacker->archive, 0) + stored_size(entry) >
               unpacker->allowance;
}

/* libarchive tells a zip member's method only in words. */
static lk_storage storage_of(const lk_unpacker *unpacker, struct archive_entry *entry) {
    struct archive *archive = unpacker->archive;
    if (archive_filter_count(archive) > 1 || archive_entry_sparse_count(entry) > 0) {
        return LK_STORED_IN_STREAM;
    }
    const char *format = archive_format_name(archive);
    if ((archive_format(archive) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_TAR ||
        strstr(format, "(uncompressed)") != NULL) {
        return LK_STORED_PLAINLY;
    }
    return strstr(format, "(deflation)") != NULL ? LK_STORED_DEFLATED : LK_STORED_IN_STREAM;
}

static void describe(lk_unpacker *unpacker, struct archive_entry *entry, const char *name,
                     lk_member *member) {
    unpacker->members++;
    if (name == NULL || name[0] == '\0') {
        (void)snprintf(unpacker->substitute_name, sizeof unpacker->substitute_name, "#%" PRIu64,
                       unpacker->members);
        name = unpacker->substitute_name;
    }
    /* Only here is the offset among the members: a zip is first read at its end. */
    uint64_t passed = (uint64_t)archive_filter_bytes(unpacker->archive, -1);
    *member = (lk_member){
        .name = lk_bytes_of(name),
        .place = {.member = unpacker->members,
                  .offset = passed,
                  .size = archive_entry_size_is_set(entry) ? (uint64_t)archive_entry_size(entry)
                                                           : LK_UNKNOWN_SIZE,
                  .storage = storage_of(unpacker, entry)},
        .is_file = archive_entry_filetype(entry) == AE_IFREG &&
                   (archive_entry_hardlink(entry) == NULL || archive_entry_size(entry) > 0),
    };
    if (passed > unpacker->passed && passed <= unpacker->size) {
        unpacker->passed = passed;
    }
}

bool lk_unpacker_next(lk_unpacker *unpacker, lk_member *member, lk_status *status) {
    while (!unpacker->has_failed) {
        struct archive_entry *entry = NULL;
        const char *name = NULL;
        int code = read_header(unpacker, &entry, &name);
        if (code == ARCHIVE_EOF) {
            return false;
        }
        if (code != ARCHIVE_OK && code != ARCHIVE_WARN) {
            return fail(unpacker, "the rest of the archive cannot be read", status);
        }
        if (would_overflow(unpacker, entry)) {
            return fail_bomb(unpacker, status);
        }
        if (archive_entry_filetype(entry) != AE_IFDIR) {
            describe(unpacker, entry, name, member);
            return true;
        }
    }
    return false;
}

ssize_t lk_unpacker_read(lk_unpacker *unpacker, uint8_t *bytes, size_t size, lk_status *status) {
    size_t done = 0;
    while (done < size) {
        la_ssize_t count = archive_read_data(unpacker->archive, bytes + done, size - done);
        if (count < 0) {
            unpacker->has_failed = count == ARCHIVE_FATAL;
            fail(unpacker,
                 unpacker->has_failed ? "cannot be unpacked, nor can the rest of the archive"
                                      : "cannot be unpacked",
                 status);
            return -1;
        }
        if (count == 0) {
            break;
        }
        done += (size_t)count;
    }
    unpacker->bytes_read += done;
    if (unpacker->bytes_read > unpacker->allowance) {
        fail_bomb(unpacker, status);
        return -1;
    }
    return (ssize_t)done;
}

uint64_t lk_unpacker_progress(const lk_unpacker *unpacker) {
    return unpacker->passed;
}

void lk_unpacker_close(lk_unpacker *unpacker) {
    if (unpacker != NULL) {
        archive_read_free(unpacker->archive);
        if (unpacker->locale != (locale_t)0) {
            freelocale(unpacker->locale);
        }
        close(unpacker->file);
        free(unpacker);
    }
}

/* libarchive cannot start at a member of a zip. Returns an errno value. */
static int inflate_at(int file, const lk_place *place, uint8_t *bytes) {
    uint8_t block[BLOCK_BYTES];
    z_stream stream = {0};
    int code = inflateInit2(&stream, -MAX_WBITS);
    stream.next_out = bytes;
    while (code == Z_OK && stream.total_out < place->size) {
        ssize_t count = pread(file, block, sizeof block, (off_t)(place->offset + stream.total_in));
        uint64_t left = place->size - stream.total_out;
        stream.next_in = block;
        stream.avail_in = count > 0 ? (uInt)count : 0;
        stream.avail_out = left < UINT_MAX ? (uInt)left : UINT_MAX;
        code = inflate(&stream, Z_NO_FLUSH);
    }
    inflateEnd(&stream);
    return stream.total_out == place->size ? 0 : code == Z_MEM_ERROR ? ENOMEM : EIO;
}

bool lk_unpack_at(int file, const lk_place *place, uint8_t *bytes, lk_status *status) {
    int error = place->storage == LK_STORED_DEFLATED
                    ? inflate_at(file, place, bytes)
                    : lk_read_at(file, place->offset, bytes, place->size);
    return error == 0 || lk_fail_unreadable(status, error);
}
