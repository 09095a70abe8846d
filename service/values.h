/* The values of flags. `source` is the flag or the variable as the user wrote it, for the error. */
#ifndef LOOKALIKE_SERVICE_VALUES_H
#define LOOKALIKE_SERVICE_VALUES_H

#include <lookalike/status.h>

#include <stddef.h>

bool lk_parse_switch(const char *source, const char *text, bool *value, lk_status *status);

/* These two take 1 to `most`. */
bool lk_parse_number(const char *source, const char *text, size_t most, size_t *value,
                     lk_status *status);
bool lk_parse_bytes(const char *source, const char *text, size_t most, size_t *value,
                    lk_status *status);

/* From 0 to three weeks: the gRPC core counts milliseconds in an int. */
bool lk_parse_milliseconds(const char *source, const char *text, size_t *value, lk_status *status);

#endif
