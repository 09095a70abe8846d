/* robust_dedupe FILE JOBS [ROUND...]
 *
 * Gives the robust hashes in FILE, 544 bytes each, to dedupe's own ledger, as `lookalike dedupe
 * --approximate` does with the pictures that it has hashed, and in rounds of the same size. The
 * rounds that are listed, in rising order, are first compared with what has been kept by a scan.
 *
 * Prints "probed" or "scanned" before each duplicate's row, the row that it copies, and their
 * distance; and "probing" or "scanning" before each round's nanoseconds, by the clock and of CPU.
 */
#include "support.h"

#include "dedupe/file.h"
#include "dedupe/ledger.h"
#include "hash/signature.h"

#include <lookalike/clock.h>

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

enum { ROUND = 256, HASH_BYTES = 544, HASH_WORDS = HASH_BYTES / 8 };

typedef struct round_of_rows {
    size_t first_row;
    size_t count;
    uint8_t hashes[ROUND][HASH_BYTES];
} round_of_rows;

static uint64_t cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static lk_file *file_of(size_t row, const uint8_t *hash) {
    char path[24];
    uint64_t signature[HASH_WORDS];
    uint8_t digits[2 * HASH_BYTES];
    (void)snprintf(path, sizeof path, "%zu", row);
    lk_signature_from_bytes(hash, HASH_WORDS, signature);
    lk_signature_to_hex(signature, HASH_WORDS, digits);
    lk_file *file = lk_file_copy(
        &(lk_file){.path = lk_bytes_of(path), .hash = {digits, sizeof digits}, .quality = 100});
    if (file == NULL) {
        bench_die("out of memory");
    }
    return file;
}

static void judge(lk_ledger *ledger, const round_of_rows *rows, bool approximate) {
    lk_case cases[ROUND] = {0};
    for (size_t i = 0; i < rows->count; i++) {
        cases[i].file = file_of(rows->first_row + i, rows->hashes[i]);
    }
    ledger->approximate = approximate;
    ledger->only_compares = !approximate;
    lk_status status = {0};
    uint64_t started = lk_monotonic_ns();
    uint64_t cpu_started = cpu_ns();
    if (!lk_ledger_judge(ledger, cases, rows->count, &status)) {
        bench_die("%s", status.message);
    }
    printf("%s %" PRIu64 " %" PRIu64 "\n", approximate ? "probing" : "scanning",
           lk_monotonic_ns() - started, cpu_ns() - cpu_started);
    for (size_t i = 0; i < rows->count; i++) {
        if (cases[i].finding.verdict == LK_VERDICT_DUPLICATE) {
            printf("%s %zu %s %u\n", approximate ? "probed" : "scanned", rows->first_row + i,
                   cases[i].original->path, cases[i].finding.distance);
        }
        lk_case_release(&cases[i]);
    }
}

int main(int count, char **arguments) {
    FILE *file = count >= 3 ? fopen(arguments[1], "rb") : NULL;
    if (file == NULL) {
        bench_die("usage: robust_dedupe FILE JOBS [ROUND...]");
    }
    lk_dedupe_options options = {.settings = {.algorithm = LK_ALGORITHM_ROBUST,
                                              .threshold = lk_robust_algorithm.default_threshold,
                                              .has_threshold = true},
                                 .jobs = bench_positive_number(arguments[2])};
    lk_ledger ledger = {0};
    lk_status status = {0};
    if (!lk_ledger_open(&ledger, &options, &status)) {
        bench_die("%s", status.message);
    }
    static round_of_rows rows;
    for (int next = 3; (rows.count = fread(rows.hashes, HASH_BYTES, ROUND, file)) > 0;
         rows.first_row += rows.count) {
        if (next < count && bench_positive_number(arguments[next]) == rows.first_row / ROUND) {
            judge(&ledger, &rows, false);
            next++;
        }
        judge(&ledger, &rows, true);
    }
    lk_ledger_release(&ledger);
    return fclose(file) == 0 && fflush(stdout) == 0 ? 0 : 1;
}
