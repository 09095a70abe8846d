#include "service/values.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { HOUR_MS = 3600 * 1000, MOST_HOURS = 21 * 24 };

/* A list of them ends with a size of 0. */
typedef struct unit {
    const char *name;
    size_t size;
} unit;

static bool is_among(const char *value, const char *const words[4]) {
    for (size_t i = 0; i < 4; i++) {
        if (strcasecmp(value, words[i]) == 0) {
            return true;
        }
    }
    return false;
}

bool lk_parse_switch(const char *source, const char *text, bool *value, lk_status *status) {
    *value = is_among(text, (const char *const[]){"1", "true", "yes", "on"});
    return *value || is_among(text, (const char *const[]){"0", "false", "no", "off"}) ||
           lk_fail(status, LK_INVALID_ARGUMENT, "usage", "%s is \"%s\"; it must be true or false",
                   source, text);
}

static bool parse_amount(const char *text, const unit *units, size_t most, size_t *value) {
    char *end = NULL;
    size_t number = strtoul(text, &end, 10);
    while (units->size != 0 && strcasecmp(end, units->name) != 0) {
        units++;
    }
    *value = number * units->size;
    return isdigit((unsigned char)text[0]) && units->size != 0 && number <= most / units->size;
}

bool lk_parse_number(const char *source, const char *text, size_t most, size_t *value,
                     lk_status *status) {
    static const unit UNITS[] = {{"", 1}, {NULL, 0}};
    return (parse_amount(text, UNITS, most, value) && *value > 0) ||
           lk_fail(status, LK_INVALID_ARGUMENT, "usage",
                   "%s is \"%s\"; it must be a whole number from 1 to %zu", source, text, most);
}

bool lk_parse_bytes(const char *source, const char *text, size_t most, size_t *value,
                    lk_status *status) {
    static const unit UNITS[] = {{"", 1},          {"B", 1},         {"K", 1 << 10},
                                 {"KiB", 1 << 10}, {"M", 1 << 20},   {"MiB", 1 << 20},
                                 {"G", 1 << 30},   {"GiB", 1 << 30}, {NULL, 0}};
    return (parse_amount(text, UNITS, most, value) && *value > 0) ||
           lk_fail(status, LK_INVALID_ARGUMENT, "usage",
                   "%s is \"%s\"; it must be a whole number of bytes, KiB, MiB or GiB, from 1 to "
                   "%zuGiB",
                   source, text, most >> 30);
}

bool lk_parse_milliseconds(const char *source, const char *text, size_t *value, lk_status *status) {
    static const unit UNITS[] = {{"ms", 1}, {"s", 1000}, {"m", 60000}, {"h", HOUR_MS}, {NULL, 0}};
    *value = 0;
    return strcmp(text, "0") == 0 ||
           parse_amount(text, UNITS, (size_t)MOST_HOURS * HOUR_MS, value) ||
           lk_fail(status, LK_INVALID_ARGUMENT, "usage",
                   "%s is \"%s\"; it must be 0, or a whole number of ms, s, m or h, up to %dh",
                   source, text, MOST_HOURS);
}
