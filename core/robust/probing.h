/* The approximate search of a view: its parts of the algorithm's shape, and of an lk_matcher. What
 * is prepared is an lk_robust_probes. */
#ifndef LOOKALIKE_ROBUST_PROBING_H
#define LOOKALIKE_ROBUST_PROBING_H

#include "robust/probes.h"

extern const lk_keying lk_robust_keying;

lk_demand lk_robust_probe(void *const *prepared, size_t count, const lk_view *view, uint64_t from,
                          lk_candidates candidates);

#endif
