#include "pool/admission.h"

/* In targets. */
enum {
    /* Shedding begins when the delay has stayed over the target for STANDING, and is over BURST.
     * Random arrivals at 80% of capacity often do the first, and seldom both. */
    STANDING = 20,
    BURST = 8,
    /* Just over capacity, the queue often empties between refusals. */
    SHEDDING = 60,
};

/* With fewer tasks than this waiting for each, workers run dry between random arrivals. */
static const double LEAST_TASKS = 2.5;
static const double MEMORY = 0.875;

static uint64_t target_of(const lk_admission *admission) {
    double least = admission->tasks > 0 ? LEAST_TASKS * admission->spent_ns / admission->tasks : 0;
    return least > (double)admission->target_ns ? (uint64_t)least : admission->target_ns;
}

static uint64_t delay_of(const lk_admission *admission, uint64_t queued_cost_ns) {
    double pace = admission->cost_ns > 0 ? admission->spent_ns / admission->cost_ns : 1;
    return (uint64_t)((double)queued_cost_ns * pace / (double)admission->workers);
}

bool lk_admission_admits(lk_admission *admission, uint64_t queued_cost_ns, uint64_t now_ns) {
    uint64_t target = target_of(admission);
    uint64_t delay = delay_of(admission, queued_cost_ns);
    if (admission->target_ns == 0 || delay <= target) {
        admission->calm_at_ns = now_ns;
        return true;
    }
    bool standing = now_ns > admission->calm_at_ns + STANDING * target && delay > BURST * target;
    if (!standing && now_ns >= admission->shed_until_ns) {
        return true;
    }
    admission->shed_until_ns = now_ns + SHEDDING * target;
    return false;
}

uint64_t lk_admission_cutoff(const lk_admission *admission, uint64_t now_ns) {
    if (now_ns >= admission->shed_until_ns) {
        return 0;
    }
    uint64_t patience = BURST * target_of(admission);
    return now_ns > patience ? now_ns - patience : 0;
}

void lk_admission_learn(lk_admission *admission, size_t tasks, uint64_t cost_ns,
                        uint64_t spent_ns) {
    admission->spent_ns = admission->spent_ns * MEMORY + (double)spent_ns;
    admission->cost_ns = admission->cost_ns * MEMORY + (double)cost_ns;
    admission->tasks = admission->tasks * MEMORY + (double)tasks;
}
