/* The counts of probes are tuned on the accuracy benchmark. They follow how often a cut is met, and
 * how much of the frame it spoils. */
#include "robust/plan.h"

#include "robust/query.h"

#include <math.h>
#include <pthread.h>

typedef enum kind { BOTH_SIDES, ONE_SIDE, EVERY_SIDE } kind;

typedef struct cut {
    kind kind;
    /* What each of its sides has lost. */
    float share;
    /* Where the reference is the one that was cut, and where the query is. */
    uint8_t probes[2][LK_PATTERNS];
} cut;

static const uint8_t UNCUT_PROBES[LK_PATTERNS] = {16, 4, 4, 16, 24};

static const cut CUTS[] = {
    {BOTH_SIDES, 0.050F, {{4, 0, 0, 0, 0}, {4, 0, 0, 0, 0}}},
    {BOTH_SIDES, 0.090F, {{4, 2, 0, 0, 0}, {4, 2, 0, 0, 0}}},
    {BOTH_SIDES, 0.127F, {{16, 6, 6, 0, 0}, {16, 6, 6, 0, 0}}},
    {BOTH_SIDES, 0.165F, {{6, 4, 0, 0, 0}, {8, 0, 4, 0, 0}}},
    {BOTH_SIDES, 0.197F, {{6, 0, 4, 0, 0}, {8, 4, 0, 0, 0}}},
    {BOTH_SIDES, 0.225F, {{16, 6, 8, 0, 0}, {24, 12, 8, 0, 0}}},
    {BOTH_SIDES, 0.252F, {{6, 4, 0, 0, 0}, {8, 0, 0, 0, 0}}},
    {BOTH_SIDES, 0.275F, {{6, 0, 4, 0, 0}, {0}}},
    {BOTH_SIDES, 0.300F, {{12, 0, 0, 0, 0}, {0}}},
    {ONE_SIDE, 0.052F, {{2, 0, 2, 0, 0}, {2, 0, 2, 0, 0}}},
    {ONE_SIDE, 0.104F, {{12, 6, 0, 3, 0}, {12, 4, 0, 0, 4}}},
    {ONE_SIDE, 0.156F, {{4, 4, 4, 0, 0}, {8, 4, 4, 0, 0}}},
    {ONE_SIDE, 0.208F, {{4, 2, 0, 0, 0}, {4, 2, 0, 0, 0}}},
    {ONE_SIDE, 0.260F, {{3, 0, 0, 0, 0}, {4, 0, 2, 0, 0}}},
    {EVERY_SIDE, 0.033F, {{0, 0, 0, 4, 4}, {0, 0, 0, 4, 4}}},
    {EVERY_SIDE, 0.066F, {{0, 0, 0, 12, 12}, {0, 0, 0, 12, 12}}},
    {EVERY_SIDE, 0.099F, {{0, 0, 6, 16, 16}, {0, 0, 6, 16, 16}}},
    {EVERY_SIDE, 0.132F, {{0, 0, 0, 8, 8}, {0, 0, 0, 8, 8}}},
};

/* A corner loses one of these on each axis: from its start or, if negative, from its end. */
static const float CORNER_SHARES[] = {-0.12F, -0.054F, 0.054F, 0.12F};
/* By how many of the two are large. */
static const uint8_t CORNER_PROBES[3][LK_PATTERNS] = {
    {2, 0, 0, 5, 6}, {3, 0, 0, 8, 8}, {6, 0, 0, 10, 10}};

static uint16_t height_of(float wave, float height) {
    return (uint16_t)lroundf(wave * height);
}

static void fill_sines(lk_span span, lk_sines *sines) {
    float waves[LK_WAVES][LK_MAP_SIDE];
    lk_make_waves(span, waves);
    *sines = (lk_sines){.span = span};
    for (size_t cell = 0; cell < LK_MAP_SIDE; cell++) {
        if (waves[0][cell] != 0) {
            sines->first = sines->end > 0 ? sines->first : cell;
            sines->end = cell + 1;
        }
        for (size_t wave = 0; wave < LK_WAVES; wave++) {
            sines->for_strips[cell][wave] = height_of(waves[wave][cell], LK_STRIP_HEIGHT);
            sines->for_waves[cell].doubled[wave] =
                height_of(waves[wave][cell], LK_WAVE_HEIGHT) * 0x10001U;
        }
    }
}

static const lk_sines *sines_of(lk_plan *plan, lk_span span) {
    for (size_t i = 0; i < plan->span_count; i++) {
        if (lk_is_same_span(plan->spans[i].span, span)) {
            return &plan->spans[i];
        }
    }
    fill_sines(span, &plan->spans[plan->span_count]);
    return &plan->spans[plan->span_count++];
}

static void add(lk_plan *plan, bool transposed, lk_window window, const uint8_t *probes) {
    size_t total = 0;
    for (size_t pattern = 0; pattern < LK_PATTERNS; pattern++) {
        total += probes[pattern];
    }
    if (total > 0) {
        plan->guesses[plan->guess_count++] = (lk_planned_guess){
            .transposed = transposed,
            .across = sines_of(plan, window.across),
            .down = sines_of(plan, window.down),
            .both_ways =
                !lk_is_same_span(window.down, LK_UNCUT) || lk_is_same_span(window.across, LK_UNCUT),
            .probes = probes,
        };
    }
}

static void add_cuts_across(lk_plan *plan, bool transposed, bool query_is_cut) {
    for (const cut *each = CUTS; each < CUTS + sizeof CUTS / sizeof *CUTS; each++) {
        const uint8_t *probes = each->probes[query_is_cut];
        if (each->kind == BOTH_SIDES) {
            lk_span span = lk_span_between(each->share, each->share, query_is_cut);
            add(plan, transposed, (lk_window){span, LK_UNCUT}, probes);
        }
        for (int sign = -1; each->kind == ONE_SIDE && sign <= 1; sign += 2) {
            lk_span span = lk_span_beside((float)sign * each->share, query_is_cut);
            add(plan, transposed, (lk_window){span, LK_UNCUT}, probes);
        }
    }
}

static void add_cuts_of_both_axes(lk_plan *plan, bool query_is_cut) {
    enum { SHARES = sizeof CORNER_SHARES / sizeof *CORNER_SHARES };
    for (const cut *each = CUTS; each < CUTS + sizeof CUTS / sizeof *CUTS; each++) {
        if (each->kind == EVERY_SIDE) {
            lk_span span = lk_span_between(each->share, each->share, query_is_cut);
            add(plan, false, (lk_window){span, span}, each->probes[query_is_cut]);
        }
    }
    for (size_t down = 0; down < SHARES; down++) {
        for (size_t across = 0; across < SHARES; across++) {
            lk_window window = {lk_span_beside(CORNER_SHARES[across], query_is_cut),
                                lk_span_beside(CORNER_SHARES[down], query_is_cut)};
            size_t large = (size_t)(down % (SHARES - 1) == 0) + (across % (SHARES - 1) == 0);
            add(plan, false, window, CORNER_PROBES[large]);
        }
    }
}

static lk_plan filled;

static void fill(void) {
    add(&filled, false, (lk_window){LK_UNCUT, LK_UNCUT}, UNCUT_PROBES);
    for (int transposed = 0; transposed < 2; transposed++) {
        add_cuts_across(&filled, transposed, false);
        add_cuts_across(&filled, transposed, true);
    }
    add_cuts_of_both_axes(&filled, false);
    add_cuts_of_both_axes(&filled, true);
}

const lk_plan *lk_plan_get(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill);
    return &filled;
}
