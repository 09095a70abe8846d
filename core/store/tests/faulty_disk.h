/* A file layer under SQLite that fails, stalls and loses power on request.
 *
 * It covers every connection opened between install and uninstall. Files are real, but syncs are
 * only recorded, so tests do not wait for the disk. Names are durable at once: a power cut undoes
 * no creation, rename or deletion. Any thread may call anything here but install and uninstall. */
#ifndef LOOKALIKE_STORE_TESTS_FAULTY_DISK_H
#define LOOKALIKE_STORE_TESTS_FAULTY_DISK_H

#include <stdbool.h>
#include <stdint.h>

/* Bits, to be combined. */
enum {
    LK_OPERATION_WRITE = 1 << 0,
    LK_OPERATION_SYNC = 1 << 1,
    LK_OPERATION_TRUNCATE = 1 << 2,
    LK_OPERATION_OPEN = 1 << 3,
    LK_OPERATION_READ = 1 << 4,
    /* Failing these leaves a disk that can still be read. */
    LK_OPERATIONS_CHANGING = LK_OPERATION_WRITE | LK_OPERATION_SYNC | LK_OPERATION_TRUNCATE,
    LK_OPERATIONS_ALL = LK_OPERATIONS_CHANGING | LK_OPERATION_OPEN | LK_OPERATION_READ,
};

typedef enum lk_fault_kind {
    LK_FAULT_IO_ERROR,
    LK_FAULT_DISK_FULL,
    /* lk_faulty_disk_cut_power, just before the operation. */
    LK_FAULT_POWER_CUT,
    /* SIGKILL for this process, just before the operation. */
    LK_FAULT_KILL,
} lk_fault_kind;

typedef struct lk_fault {
    lk_fault_kind kind;
    /* Which operations count, and fail. A write that fails may have been done in part. */
    unsigned operations;
    /* How many of them succeed first: 0 fails the next. */
    uint64_t after;
    /* Fail every later one too, until lk_faulty_disk_heal. */
    bool lasting;
    /* For a power cut. */
    uint64_t seed;
} lk_fault;

/* Becomes SQLite's default VFS, healthy and with its counts at zero. */
void lk_faulty_disk_install(void);

/* Every connection must have been closed. Unsynced writes stay. */
void lk_faulty_disk_uninstall(void);

/* Sets the fault to come, in place of any other. */
void lk_faulty_disk_fail(lk_fault fault);

/* Whether the fault that was last set has happened. A sweep is over when it has not. */
bool lk_faulty_disk_struck(void);

/* Ends any fault and brings the power back. After a power cut, close every connection first. */
void lk_faulty_disk_heal(void);

/* Undoes every write and truncation since each file's last sync, and fails all operations until
 * lk_faulty_disk_heal. A seed other than 0 keeps a random half of them, and tears a few. */
void lk_faulty_disk_cut_power(uint64_t seed);

/* How many of these operations have been attempted since install. */
uint64_t lk_faulty_disk_count(unsigned operations);

/* Holds every sync, before it takes effect. A fault that is set meanwhile applies to it. */
void lk_faulty_disk_stall_syncs(void);

/* False if no sync is being held within the time. */
bool lk_faulty_disk_await_stall(unsigned timeout_ms);

void lk_faulty_disk_release_syncs(void);

#endif
