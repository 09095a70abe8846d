/* The single calls that lk_client_start_score has started. */
#ifndef LOOKALIKE_CLIENT_FLIGHTS_H
#define LOOKALIKE_CLIENT_FLIGHTS_H

typedef struct lk_flights lk_flights;

/* Cancels them all, with no callback. Accepts NULL. */
void lk_flights_close(lk_flights *flights);

#endif
