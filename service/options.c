#include "service/options.h"

#include <lookalike/engine.h>

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef enum kind { SWITCH, TEXT, NUMBER, BYTES } kind;

#define GIB ((size_t)1 << 30)
/* No picture has more. */
#define MOST_PIXELS ((size_t)1000000 * 1000000)

typedef struct flag {
    const char *name;
    const char *value_name;
    size_t offset;
    size_t most;
    const char *help;
    kind kind;
    /* It asks for something other than serving, which a stray variable must not do. */
    bool is_command;
} flag;

static const flag FLAGS[] = {
    {"listen", "ADDRESS", offsetof(lk_options, listen), 0,
     "HOST:PORT or unix:PATH; port 0 picks one (default 127.0.0.1:50051)", TEXT, false},
    {"data", "DIR", offsetof(lk_options, data), 0,
     "where collections are stored (default $XDG_DATA_HOME/lookalike)", TEXT, false},
    {"memory", "", offsetof(lk_options, memory), 0, "store nothing on disk", SWITCH, false},
    {"no-default-collection", "", offsetof(lk_options, no_default_collection), 0,
     "make an empty collection name an error", SWITCH, false},
    {"http", "HOST:PORT", offsetof(lk_options, http), 0, "also serve HTTP (not implemented)", TEXT,
     false},
    {"workers", "N", offsetof(lk_options, workers), LK_MAX_WORKERS,
     "threads that score, and as many that decode (default: the usable CPUs)", NUMBER, false},
    {"network-threads", "N", offsetof(lk_options, network_threads), LK_MAX_WORKERS,
     "threads that serve gRPC (default: half of those CPUs, up to 16)", NUMBER, false},
    {"batch-limit", "N", offsetof(lk_options, batch_limit), LK_MAX_BATCH,
     "the most pictures that a worker scores at once (default 64)", NUMBER, false},
    {"max-request-bytes", "SIZE", offsetof(lk_options, max_request_bytes), GIB,
     "the largest request, in bytes or KiB, MiB or GiB (default 64MiB)", BYTES, false},
    {"max-pixels", "N", offsetof(lk_options, max_pixels), MOST_PIXELS,
     "the largest picture in an image file (default 250000000)", NUMBER, false},
    {"decode-memory", "SIZE", offsetof(lk_options, decode_memory), 1024 * GIB,
     "the memory that all decodes in flight may hold (default 2GiB)", BYTES, false},
    {"backup", "DIR", offsetof(lk_options, backup), 0,
     "copy the store, even one in use, into DIR, and exit", TEXT, true},
    {"help", "", offsetof(lk_options, help), 0, "print this, and exit", SWITCH, true},
    {"version", "", offsetof(lk_options, version), 0, "print the version, and exit", SWITCH, true},
};

enum { FLAG_COUNT = sizeof FLAGS / sizeof FLAGS[0], NAME_BYTES = 64 };

void lk_options_print_help(FILE *file) {
    (void)fputs("Usage: lookaliked [FLAGS]\n\n"
                "Serves Lookalike over gRPC: send a picture, and get the nearest ones it has seen."
                "\n\n",
                file);
    for (size_t i = 0; i < FLAG_COUNT; i++) {
        char usage[NAME_BYTES];
        (void)snprintf(usage, sizeof usage, "--%s %s", FLAGS[i].name, FLAGS[i].value_name);
        (void)fprintf(file, "  %-26s%s\n", usage, FLAGS[i].help);
    }
    (void)fputs("\nEach setting can also be an environment variable: --listen is LOOKALIKE_LISTEN."
                "\nLOOKALIKE_KERNELS=plain|avx2|avx512|neon caps the instruction set.\n",
                file);
}

static bool is_among(const char *value, const char *const words[4]) {
    for (size_t i = 0; i < 4; i++) {
        if (strcasecmp(value, words[i]) == 0) {
            return true;
        }
    }
    return false;
}

/* 0 if it is not a unit. */
static size_t bytes_in(const char *unit) {
    static const char *const UNITS[][2] = {{"", "B"}, {"K", "KiB"}, {"M", "MiB"}, {"G", "GiB"}};
    for (size_t i = 0; i < sizeof UNITS / sizeof UNITS[0]; i++) {
        if (strcasecmp(unit, UNITS[i][0]) == 0 || strcasecmp(unit, UNITS[i][1]) == 0) {
            return (size_t)1 << (10 * i);
        }
    }
    return 0;
}

static bool set_number(size_t *field, const flag *which, const char *source, const char *value,
                       lk_status *status) {
    char *end = NULL;
    size_t number = strtoul(value, &end, 10);
    size_t unit = which->kind == BYTES ? bytes_in(end) : *end == '\0';
    if (isdigit((unsigned char)value[0]) && unit != 0 && number >= 1 &&
        number <= which->most / unit) {
        *field = number * unit;
        return true;
    }
    if (which->kind == BYTES) {
        return lk_fail(
            status, LK_INVALID_ARGUMENT, "usage",
            "%s is \"%s\"; it must be a whole number of bytes, KiB, MiB or GiB, from 1 to %zuGiB",
            source, value, which->most / GIB);
    }
    return lk_fail(status, LK_INVALID_ARGUMENT, "usage",
                   "%s is \"%s\"; it must be a whole number from 1 to %zu", source, value,
                   which->most);
}

/* `source` is the flag or the variable, as the user wrote it. */
static bool set(lk_options *options, const flag *which, const char *source, const char *value,
                lk_status *status) {
    void *field = (char *)options + which->offset;
    if (which->kind == TEXT) {
        *(const char **)field = value;
        return value[0] != '\0' || lk_fail(status, LK_INVALID_ARGUMENT, "usage",
                                           "%s is empty; give %s", source, which->value_name);
    }
    if (which->kind == SWITCH) {
        *(bool *)field = is_among(value, (const char *const[]){"1", "true", "yes", "on"});
        return *(bool *)field ||
               is_among(value, (const char *const[]){"0", "false", "no", "off"}) ||
               lk_fail(status, LK_INVALID_ARGUMENT, "usage",
                       "%s is \"%s\"; it must be true or false", source, value);
    }
    return set_number(field, which, source, value, status);
}

static const flag *find_flag(const char *argument) {
    argument = strcmp(argument, "-h") == 0 ? "--help" : argument;
    size_t length = strcspn(argument, "=");
    for (size_t i = 0; strncmp(argument, "--", 2) == 0 && i < FLAG_COUNT; i++) {
        if (length == 2 + strlen(FLAGS[i].name) &&
            strncmp(argument + 2, FLAGS[i].name, length - 2) == 0) {
            return &FLAGS[i];
        }
    }
    return NULL;
}

static bool read_flags(lk_options *options, int count, char *const *arguments, bool *given,
                       lk_status *status) {
    for (int i = 1; i < count; i++) {
        const flag *which = find_flag(arguments[i]);
        if (which == NULL) {
            return lk_fail(status, LK_INVALID_ARGUMENT, "usage", "\"%s\" is not a known flag",
                           arguments[i]);
        }
        char source[NAME_BYTES];
        (void)snprintf(source, sizeof source, "--%s", which->name);
        const char *value = strchr(arguments[i], '=');
        if (value != NULL) {
            value++;
        } else if (which->kind == SWITCH) {
            value = "true";
        } else if (i + 1 < count && strncmp(arguments[i + 1], "--", 2) != 0) {
            value = arguments[++i];
        } else {
            return lk_fail(status, LK_INVALID_ARGUMENT, "usage", "%s needs a value: %s", source,
                           which->value_name);
        }
        if (!set(options, which, source, value, status)) {
            return false;
        }
        given[which - FLAGS] = true;
    }
    return true;
}

static bool read_environment(lk_options *options, const bool *given, lk_status *status) {
    for (size_t i = 0; i < FLAG_COUNT; i++) {
        char name[NAME_BYTES];
        (void)snprintf(name, sizeof name, "LOOKALIKE_%s", FLAGS[i].name);
        for (char *at = name; *at != '\0'; at++) {
            *at = (char)(*at == '-' ? '_' : toupper((unsigned char)*at));
        }
        const char *value = given[i] || FLAGS[i].is_command ? NULL : getenv(name);
        if (value != NULL && value[0] != '\0' && !set(options, &FLAGS[i], name, value, status)) {
            return false;
        }
    }
    return true;
}

static bool use_default_folder(lk_options *options, lk_status *status) {
    const char *root = getenv("XDG_DATA_HOME");
    bool has_root = root != NULL && root[0] == '/';
    root = has_root ? root : getenv("HOME");
    if (root == NULL || root[0] == '\0') {
        return lk_fail(status, LK_INVALID_ARGUMENT, "usage",
                       "neither XDG_DATA_HOME nor HOME is set; give --data DIR or --memory");
    }
    options->data = options->default_data;
    return snprintf(options->default_data, PATH_MAX, "%s%s/lookalike", root,
                    has_root ? "" : "/.local/share") < PATH_MAX ||
           lk_fail(status, LK_INVALID_ARGUMENT, "usage",
                   "the default data folder's path is too long; give --data DIR");
}

/* A flag overrules the other's variable, so that a container's default can be overridden. */
static bool choose_store(lk_options *options, const lk_options *flags, lk_status *status) {
    if (options->memory && options->data != NULL) {
        if (flags->memory == (flags->data != NULL)) {
            return lk_fail(status, LK_INVALID_ARGUMENT, "usage",
                           "--memory and --data contradict each other; give one");
        }
        options->memory = flags->memory;
        options->data = flags->data;
    }
    if (options->memory && options->backup != NULL) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "usage",
                       "--backup copies a data folder, and --memory has none");
    }
    return options->memory || options->data != NULL || use_default_folder(options, status);
}

bool lk_options_parse(lk_options *options, int count, char *const *arguments, lk_status *status) {
    size_t cpus = lk_usable_cpus();
    *options = (lk_options){.listen = "127.0.0.1:50051",
                            .workers = cpus,
                            .network_threads = cpus < 2    ? 1
                                               : cpus < 32 ? cpus / 2
                                                           : 16,
                            .batch_limit = LK_MAX_BATCH,
                            .max_request_bytes = (size_t)64 << 20,
                            .max_pixels = LK_DEFAULT_MAX_PIXELS,
                            .decode_memory = LK_DEFAULT_DECODE_BYTES};
    bool given[FLAG_COUNT] = {false};
    if (!read_flags(options, count, arguments, given, status)) {
        return false;
    }
    if (options->help || options->version) {
        return true;
    }
    lk_options flags = *options;
    if (!read_environment(options, given, status)) {
        return false;
    }
    if (options->http != NULL) {
        return lk_fail(status, LK_UNIMPLEMENTED, "unimplemented",
                       "--http is not implemented; use gRPC");
    }
    return choose_store(options, &flags, status);
}
