/* The command line, parsed. A flag that a command does not take has already been refused. */
#ifndef LOOKALIKE_CLI_OPTIONS_H
#define LOOKALIKE_CLI_OPTIONS_H

#include <lookalike/scan.h>

typedef enum lk_format { LK_FORMAT_TEXT, LK_FORMAT_JSONL, LK_FORMAT_CSV, LK_FORMAT_TSV } lk_format;

/* A flag that was not given is 0 or NULL, and the command supplies the default. */
typedef struct lk_cli_options {
    /* What is not a flag, after the command's name. */
    const char *const *arguments;
    size_t argument_count;

    /* --algorithm, --compatible, --threshold, --ttl and --max-references. */
    lk_settings settings;
    lk_format format;
    size_t jobs;
    uint64_t max_pixels;
    size_t decode_bytes;

    const char *report;
    const char *const *against;
    size_t against_count;
    bool keep_largest;
    const char *cache;
    /* --print0: the plain files to drop. */
    bool print_drops;

    const char *server;
    const char *collection;
    uint64_t timeout_ms;
    uint32_t top_k;
    bool remember;

    /* Of a hash list: --id-column, --hash-column, and --notation, which is "hex" or "decimal". */
    const char *id_column;
    const char *hash_column;
    const char *notation;
} lk_cli_options;

#endif
