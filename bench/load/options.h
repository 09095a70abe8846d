/* The command line. */
#ifndef LOOKALIKE_BENCH_LOAD_OPTIONS_H
#define LOOKALIKE_BENCH_LOAD_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>

typedef enum load_kind { LOAD_UNARY, LOAD_STREAM, LOAD_BATCHES, LOAD_POST } load_kind;

typedef struct load_options {
    const char *address;
    load_kind kind;
    const char *path;
    const char *content_type;

    /* Exactly one of these three files is named. */
    const char *requests;
    const char *thumbnails;
    const char *body;
    /* Pictures in a request: 1, but for batches. */
    size_t batch;

    size_t connections;
    /* On each connection: 1, but for the streaming calls. */
    size_t streams;
    size_t in_flight;
    /* 0 for a closed loop. */
    double rate;
    double seconds;
    double warm_up_seconds;
    double patience_seconds;
    bool spin;

    size_t server_pid;
    const char *samples;
    const char *replies;
} load_options;

/* Exits on --help, and on a mistake. */
load_options load_options_parse(int count, char **arguments);

#endif
