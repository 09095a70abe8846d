#include "service/metrics/exposition.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>

lk_family lk_family_begin(FILE *text, const char *name, const char *type, const char *help) {
    (void)fprintf(text, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
    return (lk_family){text, name};
}

void lk_family_sample(lk_family family, uint64_t value, const char *labels, ...) {
    (void)fprintf(family.text, "%s{", family.name);
    va_list arguments;
    va_start(arguments, labels);
    (void)vfprintf(family.text, labels, arguments);
    va_end(arguments);
    (void)fprintf(family.text, "} %" PRIu64 "\n", value);
}

static void write_total(lk_family family, const char *suffix, const char *labels, double value) {
    bool has_labels = labels[0] != '\0';
    (void)fprintf(family.text, "%s_%s%s%s%s %.15g\n", family.name, suffix, has_labels ? "{" : "",
                  labels, has_labels ? "}" : "", value);
}

void lk_family_histogram(lk_family family, const char *labels, const lk_histogram *histogram) {
    uint64_t count = 0;
    for (size_t i = 0; i <= histogram->bound_count; i++) {
        char bound[32] = "+Inf";
        if (i < histogram->bound_count) {
            (void)snprintf(bound, sizeof bound, "%g",
                           (double)histogram->bounds[i] / histogram->scale);
        }
        count += histogram->buckets[i];
        (void)fprintf(family.text, "%s_bucket{%s%sle=\"%s\"} %" PRIu64 "\n", family.name, labels,
                      labels[0] != '\0' ? "," : "", bound, count);
    }
    write_total(family, "sum", labels, histogram->sum);
    write_total(family, "count", labels, (double)count);
}

static void write_value(lk_family family, double value) {
    (void)fprintf(family.text, "%s %.15g\n", family.name, value);
}

void lk_write_counter(FILE *text, const char *name, const char *help, double value) {
    write_value(lk_family_begin(text, name, "counter", help), value);
}

void lk_write_gauge(FILE *text, const char *name, const char *help, double value) {
    write_value(lk_family_begin(text, name, "gauge", help), value);
}
