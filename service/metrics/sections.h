/* The parts of a scrape. */
#ifndef LOOKALIKE_SERVICE_METRICS_SECTIONS_H
#define LOOKALIKE_SERVICE_METRICS_SECTIONS_H

#include "service/metrics/exposition.h"
#include "service/metrics/tally.h"

void lk_write_request_metrics(FILE *text, const lk_counts *counts);
void lk_write_engine_metrics(FILE *text, const lk_engine *engine);
void lk_write_collection_metrics(FILE *text, lk_engine *engine, const lk_caller *caller);
void lk_write_process_metrics(FILE *text, uint64_t started_unix_ms);

#endif
