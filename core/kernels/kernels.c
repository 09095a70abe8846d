/* The tables of kernels that the process uses. */
#include "kernels/kernels.h"

#include "kernels/levels.h"

#include <lookalike/cpu.h>

#include <pthread.h>
#include <stdlib.h>

static struct {
    pthread_once_t once;
    lk_kernels kernels;
    lk_kernels brief;
    lk_level level;
    lk_status status;
} chosen = {.once = PTHREAD_ONCE_INIT, .level = LK_LEVEL_PLAIN};

static _Thread_local bool is_sustained;

static void choose(void) {
    /* A failure is kept for lk_kernel_level to report. */
    (void)lk_level_choose(getenv("LOOKALIKE_KERNELS"), &chosen.level, &chosen.status);
    lk_kernels_fill(&chosen.kernels, chosen.level);
    lk_kernels_fill(&chosen.brief,
                    lk_level_lowers_clock(chosen.level) ? LK_LEVEL_AVX2 : chosen.level);
}

const lk_kernels *lk_kernels_get(void) {
    pthread_once(&chosen.once, choose);
    return &chosen.kernels;
}

const lk_kernels *lk_kernels_brief(void) {
    pthread_once(&chosen.once, choose);
    return is_sustained ? &chosen.kernels : &chosen.brief;
}

void lk_kernels_sustain(bool sustained) {
    is_sustained = sustained;
}

const char *lk_kernel_level(lk_status *status) {
    pthread_once(&chosen.once, choose);
    if (chosen.status.code != LK_OK) {
        *status = chosen.status;
        return NULL;
    }
    return lk_level_name(chosen.level);
}
