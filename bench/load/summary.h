/* Measures a stretch of a run, and reports it. */
#ifndef LOOKALIKE_BENCH_LOAD_SUMMARY_H
#define LOOKALIKE_BENCH_LOAD_SUMMARY_H

#include "ledger.h"

typedef struct load_moment {
    uint64_t time_ns;
    /* 0 without --server-pid. */
    uint64_t server_cpu_ns;
    /* How long the generator has had nothing to do. */
    uint64_t idle_ns;
    size_t exchange_count;
} load_moment;

load_moment load_moment_now(const load_options *options, const load_ledger *ledger,
                            uint64_t idle_ns);

/* Prints the JSON, and writes the files that the options name. */
void load_summarise(const load_options *options, const load_ledger *ledger, load_moment start,
                    load_moment end, size_t lost_connections);

#endif
