/* Marks what the harness calls in in_process.so. */
#ifndef LOOKALIKE_BENCH_EXPORTED_H
#define LOOKALIKE_BENCH_EXPORTED_H

#define EXPORTED __attribute__((visibility("default")))

#endif
