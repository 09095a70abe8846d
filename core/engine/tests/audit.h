/* Compares an engine with the model. */
#ifndef LOOKALIKE_ENGINE_TESTS_AUDIT_H
#define LOOKALIKE_ENGINE_TESTS_AUDIT_H

#include "engine/tests/harness.h"
#include "engine/tests/model.h"

/* Applies the request to the model, and asserts that the engine's answer to it was the same. */
void lk_assert_answer(lk_model *model, const lk_request *request, const lk_result *actual);

/* Runs the request on both, and asserts that they agree. */
void lk_run_on_both(lk_harness *harness, lk_model *model, lk_request request);

/* Reads all that the engine holds. Names the first thing that the model has otherwise, or NULL. */
const char *lk_audit(lk_harness *harness, lk_model *model);

void lk_assert_same(lk_harness *harness, lk_model *model);

/* Asserts the same, and that the ids in a request that failed lead where they did before it. */
void lk_assert_no_trace(lk_harness *harness, lk_model *model, const lk_request *failed);

#endif
