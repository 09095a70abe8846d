#ifndef LOOKALIKE_SERVICE_HTTP_ROUTES_H
#define LOOKALIKE_SERVICE_HTTP_ROUTES_H

#include "service/http/connection.h"

/* Makes the checks that need only the head. */
void lk_route_admit(lk_door *door, const lk_preview *head, lk_admission *admission);

/* Replies, or starts the call that will. Only a score that was admitted needs a whole request. */
void lk_route_answer(lk_connection *connection);

/* For an Allow header. */
const char *lk_route_methods(lk_route route);

#endif
