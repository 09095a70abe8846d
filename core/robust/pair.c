/* A reference's keys, and the steps that decide whether a query's probes find it. */
#include "robust/align.h"
#include "robust/plain_keys.h"

#include <math.h>
#include <string.h>

/* What a code must reach to fit a guess. */
static const float LEAST_AGREEMENT = 5.2F;

void lk_robust_keys(const uint64_t *code, lk_keyed *keys) {
    const lk_patterns *patterns = lk_patterns_get();
    for (size_t way = 0; way < 2; way++) {
        lk_extract extract = lk_extract_of(patterns, lk_code_front(code + LK_FRAME_WORD, way));
        for (size_t pattern = 0; pattern < LK_PATTERNS; pattern++) {
            keys[2 * pattern + way] =
                (lk_keyed){(uint32_t)pattern << LK_PATTERN_KEY_BITS | extract.keys[pattern],
                           extract.filters[pattern]};
        }
        keys[LK_ROBUST_KEYS - 2 + way] = lk_plain_key(code, way);
    }
}

static bool is_plainly_near(const lk_robust_probes *probes, const uint64_t *code) {
    return lk_count_ones((code[LK_GATE_WORD] ^ probes->signature[LK_GATE_WORD]) >> LK_KEY_BITS) <=
           LK_PROBED_PLAIN_RADIUS;
}

typedef struct fit {
    /* In standard deviations of that of unlike pictures. */
    float agreement;
    unsigned symmetry;
} fit;

static fit best_fit(const lk_weighted_code *guess, const uint64_t *code) {
    const lk_kernels *kernels = lk_kernels_brief();
    uint32_t least = UINT32_MAX;
    for (unsigned symmetry = 0; symmetry < LK_SYMMETRIES; symmetry++) {
        uint64_t turned[2];
        lk_code_turn(code + LK_FRAME_WORD, symmetry, turned);
        uint32_t weight = kernels->weigh_differences(guess, turned) * LK_SYMMETRIES + symmetry;
        least = weight < least ? weight : least;
    }
    uint32_t strong = lk_count_ones(guess->strong[0]) + lk_count_ones(guess->strong[1]);
    uint32_t stronger = lk_count_ones(guess->stronger[0]) + lk_count_ones(guess->stronger[1]);
    uint32_t differing = least / LK_SYMMETRIES;
    return (fit){((float)(strong + stronger) - 2 * (float)differing) /
                     sqrtf((float)(strong + 3 * stronger + 1)),
                 least % LK_SYMMETRIES};
}

bool lk_robust_probe_fits(const lk_robust_probes *probes, size_t probe, const uint64_t *code) {
    size_t guess = probes->kins[probes->kin_numbers[probe]].guess;
    return guess == LK_PLANNED_GUESSES
               ? is_plainly_near(probes, code)
               : best_fit(&probes->guesses[guess], code).agreement >= LEAST_AGREEMENT;
}

size_t lk_robust_probe_for_key(const lk_robust_probes *probes, const uint64_t *code,
                               lk_keyed keyed) {
    for (size_t at = probes->chains[lk_mark_of_key(keyed.key).chain]; at != 0;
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
        if (lk_robust_has_mark(probes, lk_mark_of_key(keys[i].key))) {
            probe = lk_robust_probe_for_key(probes, code, keys[i]);
        }
    }
    return probe;
}

/* Whether the maps are at all alike under the best guess. It costs a tenth of aligning them. */
static bool is_worth_aligning(const lk_robust_probes *probes, const uint64_t *reference) {
    if (is_plainly_near(probes, reference) &&
        lk_robust_glance(probes->signature, reference, NULL, 0)) {
        return true;
    }
    const lk_plan *plan = lk_plan_get();
    const lk_planned_guess *chosen = NULL;
    fit best = {0};
    for (size_t i = 0; i < plan->guess_count; i++) {
        fit each = best_fit(&probes->guesses[i], reference);
        if (each.agreement >= LEAST_AGREEMENT && each.agreement > best.agreement) {
            best = each;
            chosen = &plan->guesses[i];
        }
    }
    if (chosen == NULL) {
        return false;
    }
    lk_window window = {chosen->across->span, chosen->down->span};
    if (chosen->transposed) {
        /* Transposing afterwards is transposing first, and mirroring on the other axes. */
        window = (lk_window){window.down, window.across};
        best.symmetry = (~best.symmetry & LK_TRANSPOSE) |
                        (best.symmetry & LK_MIRROR_ACROSS ? LK_MIRROR_DOWN : 0) |
                        (best.symmetry & LK_MIRROR_DOWN ? LK_MIRROR_ACROSS : 0);
    }
    return lk_robust_glance(probes->signature, reference, &window, best.symmetry);
}

lk_likeness lk_robust_probes_compare(lk_robust_probes *probes, const uint64_t *reference) {
    if (memcmp(probes->signature, reference, LK_ROBUST_WORDS * sizeof *reference) == 0) {
        return (lk_likeness){0, 0};
    }
    if (!is_worth_aligning(probes, reference)) {
        return (lk_likeness){LK_UNRELATED, 0};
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
