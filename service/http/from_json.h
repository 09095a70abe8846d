#ifndef LOOKALIKE_SERVICE_HTTP_FROM_JSON_H
#define LOOKALIKE_SERVICE_HTTP_FROM_JSON_H

#include "service/http/fields.h"

/* Adds the fields of a ScoreRequest in the JSON mapping of proto3. The memory that it takes is at
 * most three times the text's, whatever the text holds. */
bool lk_fields_add_json(lk_fields *fields, lk_bytes text, lk_status *status);

#endif
