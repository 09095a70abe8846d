/* The rules for callers' fields. Each fails with LK_INVALID_ARGUMENT. */
#ifndef LOOKALIKE_COLLECTION_CHECK_H
#define LOOKALIKE_COLLECTION_CHECK_H

#include "collection/collection.h"

bool lk_check_id(lk_bytes id, bool required, lk_status *status);
bool lk_check_payload(lk_bytes payload, lk_status *status);
bool lk_check_name(lk_bytes name, lk_status *status);
bool lk_check_score(const lk_collection *collection, const lk_score_request *request,
                    lk_status *status);
bool lk_check_reference(const lk_collection *collection, const lk_reference *reference,
                        lk_status *status);

/* Gives the rules that the settings mean. */
bool lk_check_rules(const lk_settings *settings, const lk_algorithm *algorithm, lk_rules *rules,
                    lk_status *status);

#endif
