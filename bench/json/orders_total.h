#ifndef LOOKALIKE_BENCH_JSON_ORDERS_TOTAL_H
#define LOOKALIKE_BENCH_JSON_ORDERS_TOTAL_H

#include <lookalike/bytes.h>
#include <lookalike/status.h>

typedef struct order_total {
    size_t lines;
    uint64_t cents;
} order_total;

/* Fails with the reason `bad_json` if the text is not JSON, and `bad_field` if it is no order. */
bool order_total_of(lk_bytes text, order_total *total, lk_status *status);

#endif
