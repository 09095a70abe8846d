/* A reference's keys, and the steps that decide whether a query's probes find it. */
#include "robust/align.h"
#include "robust/plain_keys.h"

#include <string.h>

void lk_robust_keys(const uint64_t *code, lk_keyed *keys) {
    const lk_extractor *unmirrored = &lk_patterns_get()->unmirrored;
    for (size_t way = 0; way < 2; way++) {
        lk_extract extract = lk_extract_of(unmirrored, lk_code_front(code + LK_FRAME_WORD, way));
        for (size_t pattern = 0; pattern < LK_PATTERNS; pattern++) {
            keys[2 * pattern + way] =
                (lk_keyed){(uint32_t)pattern << LK_PATTERN_KEY_BITS | extract.keys[pattern],
                           extract.filters[pattern]};
        }
        keys[LK_ROBUST_KEYS - 2 + way] = lk_plain_key(code, way);
    }
}

bool lk_robust_probe_fits(const lk_robust_probes *probes, size_t probe, const uint64_t *code) {
    size_t number = probes->kins[probes->kin_numbers[probe]].guess;
    if (number == LK_PLANNED_GUESSES) {
        return lk_count_ones((code[LK_GATE_WORD] ^ probes->signature[LK_GATE_WORD]) >>
                             LK_KEY_BITS) <= LK_PROBED_PLAIN_RADIUS;
    }
    const lk_kernels *kernels = lk_kernels_brief();
    const lk_probe_guess *guess = &probes->guesses[number];
    for (unsigned symmetry = 0; symmetry < LK_SYMMETRIES; symmetry++) {
        uint64_t turned[2];
        lk_code_turn(code + LK_FRAME_WORD, symmetry, turned);
        if ((int32_t)kernels->weigh_differences(&guess->code, turned) <= guess->most_weight) {
            return true;
        }
    }
    return false;
}

size_t lk_robust_probe_for_key(const lk_robust_probes *probes, const uint64_t *code,
                               lk_keyed keyed) {
    for (size_t at = probes->chains[lk_probe_mark(keyed.key) % LK_PROBE_CHAINS]; at != 0;
         at = probes->links[at - 1]) {
        if (probes->keys[at - 1] != keyed.key) {
            continue;
        }
        lk_filter_test test = lk_robust_probe_test(probes, at - 1);
        if (lk_filter_passes(&test, keyed.filter) && lk_robust_probe_fits(probes, at - 1, code)) {
            return at - 1;
        }
    }
    return probes->count;
}

size_t lk_robust_find_probe(const lk_robust_probes *probes, const uint64_t *code,
                            const lk_keyed *keys) {
    size_t probe = probes->count;
    for (size_t i = 0; i < LK_ROBUST_KEYS && probe == probes->count; i++) {
        if (lk_robust_may_have_key(probes, keys[i].key)) {
            probe = lk_robust_probe_for_key(probes, code, keys[i]);
        }
    }
    return probe;
}

lk_likeness lk_robust_probes_compare(lk_robust_probes *probes, const uint64_t *reference) {
    if (memcmp(probes->signature, reference, LK_ROBUST_WORDS * sizeof *reference) == 0) {
        return (lk_likeness){0, 0};
    }
    if (!probes->can_align) {
        lk_robust_prepare(probes->signature, &probes->aligning);
        probes->can_align = true;
    }
    return lk_robust_compare(&probes->aligning, reference);
}

lk_likeness lk_robust_probes_match(lk_robust_probes *probes, const uint64_t *reference) {
    lk_keyed keys[LK_ROBUST_KEYS];
    lk_robust_keys(reference, keys);
    return lk_robust_find_probe(probes, reference, keys) < probes->count
               ? lk_robust_probes_compare(probes, reference)
               : (lk_likeness){LK_UNRELATED, 0};
}
