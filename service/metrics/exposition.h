/* Prometheus's text format, version 0.0.4. */
#ifndef LOOKALIKE_SERVICE_METRICS_EXPOSITION_H
#define LOOKALIKE_SERVICE_METRICS_EXPOSITION_H

#include <stdint.h>
#include <stdio.h>

/* The metric whose samples are being written. */
typedef struct lk_family {
    FILE *text;
    const char *name;
} lk_family;

typedef struct lk_histogram {
    /* Not cumulative. There is one more of them than of bounds. */
    const uint64_t *buckets;
    const uint64_t *bounds;
    size_t bound_count;
    /* How many of the bounds' unit make one of the metric's. */
    double scale;
    /* In the metric's unit. */
    double sum;
} lk_histogram;

lk_family lk_family_begin(FILE *text, const char *name, const char *type, const char *help);

/* `labels` is the format of what goes between the braces. Its values must need no escaping. */
__attribute__((format(printf, 3, 4))) void lk_family_sample(lk_family family, uint64_t value,
                                                            const char *labels, ...);

/* `labels` may be empty. */
void lk_family_histogram(lk_family family, const char *labels, const lk_histogram *histogram);

/* Each writes a whole metric that has no labels. */
void lk_write_counter(FILE *text, const char *name, const char *help, double value);
void lk_write_gauge(FILE *text, const char *name, const char *help, double value);

#endif
