/* dedupe_list FILE THRESHOLD JOBS
 *
 * Gives each row of a hash list to dedupe's own ledger, as `lookalike dedupe` does with each
 * picture that it has hashed, and in rounds of the same size. Prints each duplicate's id, the id
 * that it copies, and their distance. The command itself takes only pictures. */
#include "support.h"

#include "dedupe/file.h"
#include "dedupe/ledger.h"

#include <stdio.h>

enum { ROUND = 256 };

static size_t read_round(lk_hash_list *list, lk_case *round) {
    lk_status status = {0};
    size_t count = 0;
    for (const lk_listed_hash *row; count < ROUND && (row = lk_hash_list_next(list, &status));) {
        if (row->status.code != LK_OK) {
            bench_die("%s", row->status.message);
        }
        round[count].file = lk_file_copy(&(lk_file){
            .path = row->reference.id, .hash = row->reference.picture.bytes, .quality = 100});
        if (round[count++].file == NULL) {
            bench_die("out of memory");
        }
    }
    if (status.code != LK_OK) {
        bench_die("%s", status.message);
    }
    return count;
}

int main(int count, char **arguments) {
    if (count != 4) {
        bench_die("usage: dedupe_list FILE THRESHOLD JOBS");
    }
    lk_status status = {0};
    lk_hash_list *list = lk_hash_list_open(arguments[1], &(lk_hash_list_options){0}, &status);
    if (list == NULL) {
        bench_die("%s", status.message);
    }
    lk_dedupe_options options = {
        .settings = {.algorithm = lk_hash_list_describe(list).algorithm,
                     .threshold = (uint32_t)bench_positive_number(arguments[2]),
                     .has_threshold = true},
        .jobs = bench_positive_number(arguments[3])};
    lk_ledger ledger = {0};
    if (!lk_ledger_open(&ledger, &options, &status)) {
        bench_die("%s", status.message);
    }
    lk_case round[ROUND] = {0};
    for (size_t size; (size = read_round(list, round)) > 0;) {
        if (!lk_ledger_judge(&ledger, round, size, &status)) {
            bench_die("%s", status.message);
        }
        for (lk_case *judged = round; judged < round + size; judged++) {
            if (judged->finding.verdict == LK_VERDICT_DUPLICATE) {
                printf("%s %s %u\n", (const char *)judged->file->path.data, judged->original->path,
                       judged->finding.distance);
            }
            lk_case_release(judged);
        }
    }
    lk_ledger_release(&ledger);
    lk_hash_list_destroy(list);
    return fflush(stdout) == 0 ? 0 : 1;
}
