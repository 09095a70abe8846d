/* A short life of an engine, with every kind of work in it, for sweeps to play again and again. */
#ifndef LOOKALIKE_ENGINE_TESTS_SCRIPT_H
#define LOOKALIKE_ENGINE_TESTS_SCRIPT_H

#include "engine/tests/audit.h"

typedef struct lk_step {
    /* How far the clock moves first. */
    uint64_t wait_ms;
    /* The request only names a collection, which gets a step of the janitor's work. */
    bool tidies;
    lk_request request;
} lk_step;

typedef struct lk_script {
    lk_step steps[48];
    size_t count;
} lk_script;

lk_script lk_script_write(lk_arena *arena);

/* Starts the engine on an empty store, and gives it something to load next time. */
lk_model lk_script_prepare(lk_harness *harness);

/* Moves both clocks, and runs the step on the engine alone. */
const lk_result *lk_step_run(lk_harness *harness, lk_model *model, const lk_step *step);

/* Applies a step to the model, and asserts that the engine's answer was the same. */
void lk_step_check(lk_model *model, const lk_step *step, const lk_result *result);

#endif
