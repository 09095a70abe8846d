/* Passes SQLite's file operations to the real VFS, when the plan lets them through. */
#include "store/tests/faulty_vfs.h"

#include "store/tests/unsynced.h"

#include <errno.h>
#include <sqlite3.h>

/* The real VFS's file follows this in memory. */
typedef struct faulty_file {
    sqlite3_file base;
    /* NULL for a temporary file. */
    lk_unsynced *unsynced;
} faulty_file;

static sqlite3_vfs *real_vfs;
static sqlite3_vfs faulty_vfs;

static sqlite3_file *real(sqlite3_file *file) {
    return (sqlite3_file *)((faulty_file *)file + 1);
}

static lk_unsynced *unsynced(sqlite3_file *file) {
    return ((faulty_file *)file)->unsynced;
}

/* Ends an operation that fails, leaving errno as the system would. */
static int refuse(int error, int result) {
    lk_faulty_disk_leave();
    errno = error;
    return result;
}

static int finish(int result) {
    lk_faulty_disk_leave();
    return result;
}

static int file_close(sqlite3_file *file) {
    int result = real(file)->pMethods->xClose(real(file));
    (void)lk_faulty_disk_enter(0);
    if (unsynced(file) != NULL) {
        lk_unsynced_close(unsynced(file));
    }
    return finish(result);
}

static int file_read(sqlite3_file *file, void *data, int size, sqlite3_int64 offset) {
    int error = lk_faulty_disk_enter(LK_OPERATION_READ);
    return error ? refuse(error, SQLITE_IOERR_READ)
                 : finish(real(file)->pMethods->xRead(real(file), data, size, offset));
}

static int write_through(sqlite3_file *file, const void *data, int size, sqlite3_int64 offset) {
    if (unsynced(file) != NULL) {
        lk_unsynced_note_write(unsynced(file), offset, data, (size_t)size);
    }
    return real(file)->pMethods->xWrite(real(file), data, size, offset);
}

static int file_write(sqlite3_file *file, const void *data, int size, sqlite3_int64 offset) {
    enum { LEAST_TORN_BYTES = 1024 };
    int error = lk_faulty_disk_enter(LK_OPERATION_WRITE);
    if (error == 0) {
        return finish(write_through(file, data, size, offset));
    }
    if (error != LK_NO_POWER && size >= LEAST_TORN_BYTES) {
        (void)write_through(file, data, size / 2, offset);
    }
    return refuse(error, error == ENOSPC ? SQLITE_FULL : SQLITE_IOERR_WRITE);
}

static int file_truncate(sqlite3_file *file, sqlite3_int64 size) {
    int error = lk_faulty_disk_enter(LK_OPERATION_TRUNCATE);
    if (error != 0) {
        return refuse(error, SQLITE_IOERR_TRUNCATE);
    }
    if (unsynced(file) != NULL) {
        lk_unsynced_note_truncate(unsynced(file), size);
    }
    return finish(real(file)->pMethods->xTruncate(real(file), size));
}

static int file_sync(sqlite3_file *file, int flags) {
    (void)flags;
    int error = lk_faulty_disk_enter(LK_OPERATION_SYNC);
    if (error != 0) {
        return refuse(error, SQLITE_IOERR_FSYNC);
    }
    if (unsynced(file) != NULL) {
        lk_unsynced_note_sync(unsynced(file));
    }
    return finish(SQLITE_OK);
}

static int file_size(sqlite3_file *file, sqlite3_int64 *size) {
    return real(file)->pMethods->xFileSize(real(file), size);
}

static int file_lock(sqlite3_file *file, int level) {
    return real(file)->pMethods->xLock(real(file), level);
}

static int file_unlock(sqlite3_file *file, int level) {
    return real(file)->pMethods->xUnlock(real(file), level);
}

static int file_is_reserved(sqlite3_file *file, int *reserved) {
    return real(file)->pMethods->xCheckReservedLock(real(file), reserved);
}

static int file_control(sqlite3_file *file, int request, void *argument) {
    return real(file)->pMethods->xFileControl(real(file), request, argument);
}

static int file_sector_size(sqlite3_file *file) {
    return real(file)->pMethods->xSectorSize(real(file));
}

static int file_characteristics(sqlite3_file *file) {
    return real(file)->pMethods->xDeviceCharacteristics(real(file));
}

static int shared_map(sqlite3_file *file, int region, int size, int extend,
                      void volatile **memory) {
    return real(file)->pMethods->xShmMap(real(file), region, size, extend, memory);
}

static int shared_lock(sqlite3_file *file, int offset, int count, int flags) {
    return real(file)->pMethods->xShmLock(real(file), offset, count, flags);
}

static void shared_barrier(sqlite3_file *file) {
    real(file)->pMethods->xShmBarrier(real(file));
}

static int shared_unmap(sqlite3_file *file, int and_delete) {
    return real(file)->pMethods->xShmUnmap(real(file), and_delete);
}

/* Version 2 has no mapped reads, which would pass the plan by. */
static const sqlite3_io_methods file_methods = {
    .iVersion = 2,
    .xClose = file_close,
    .xRead = file_read,
    .xWrite = file_write,
    .xTruncate = file_truncate,
    .xSync = file_sync,
    .xFileSize = file_size,
    .xLock = file_lock,
    .xUnlock = file_unlock,
    .xCheckReservedLock = file_is_reserved,
    .xFileControl = file_control,
    .xSectorSize = file_sector_size,
    .xDeviceCharacteristics = file_characteristics,
    .xShmMap = shared_map,
    .xShmLock = shared_lock,
    .xShmBarrier = shared_barrier,
    .xShmUnmap = shared_unmap,
};

static int vfs_open(sqlite3_vfs *vfs, const char *path, sqlite3_file *file, int flags,
                    int *granted_flags) {
    (void)vfs;
    faulty_file *faulty = (faulty_file *)file;
    *faulty = (faulty_file){0};
    int error = lk_faulty_disk_enter(LK_OPERATION_OPEN);
    if (error != 0) {
        return refuse(error, SQLITE_CANTOPEN);
    }
    int result = real_vfs->xOpen(real_vfs, path, real(file), flags, granted_flags);
    if (result == SQLITE_OK) {
        file->pMethods = &file_methods;
        if (path != NULL && (flags & SQLITE_OPEN_DELETEONCLOSE) == 0) {
            faulty->unsynced = lk_unsynced_open(path);
        }
    }
    return finish(result);
}

static int vfs_delete(sqlite3_vfs *vfs, const char *path, int sync_directory) {
    (void)vfs;
    (void)sync_directory;
    int error = lk_faulty_disk_enter(0);
    return error ? refuse(error, SQLITE_IOERR_DELETE)
                 : finish(real_vfs->xDelete(real_vfs, path, 0));
}

void lk_faulty_vfs_register(void) {
    sqlite3_vfs_unregister(&faulty_vfs);
    if (real_vfs == NULL) {
        real_vfs = sqlite3_vfs_find(NULL);
    }
    faulty_vfs = *real_vfs;
    faulty_vfs.zName = "lookalike-faulty";
    faulty_vfs.szOsFile += (int)sizeof(faulty_file);
    faulty_vfs.xOpen = vfs_open;
    faulty_vfs.xDelete = vfs_delete;
    sqlite3_vfs_register(&faulty_vfs, 1);
}

void lk_faulty_vfs_unregister(void) {
    sqlite3_vfs_unregister(&faulty_vfs);
    sqlite3_vfs_register(real_vfs, 1);
}
