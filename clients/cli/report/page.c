#include "report/page.h"

#include "dedupe/hash_list/cell.h"

#include <inttypes.h>
#include <jansson.h>
#include <openssl/evp.h>

static const uint8_t BODY[] = {
#include "page.html.inc"
};
static const uint8_t STYLE[] = {
#include "page.css.inc"
};
static const uint8_t SCRIPT[] = {
#include "page.js.inc"
};

void lk_digest_as_text(lk_bytes bytes, char *text) {
    uint8_t digest[LK_SHA256_BYTES];
    lk_digest(bytes, digest);
    EVP_EncodeBlock((uint8_t *)text, digest, sizeof digest);
}

void lk_page_begin(FILE *page) {
    char style[LK_DIGEST_TEXT_BYTES];
    char script[LK_DIGEST_TEXT_BYTES];
    lk_digest_as_text((lk_bytes){STYLE, sizeof STYLE}, style);
    lk_digest_as_text((lk_bytes){SCRIPT, sizeof SCRIPT}, script);
    fprintf(page,
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
            "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
            "img-src data:; style-src 'sha256-%s'; script-src 'sha256-%s'; base-uri 'none'; "
            "form-action 'none'\">\n<style>",
            style, script);
    fwrite(STYLE, 1, sizeof STYLE, page);
    fputs("</style>\n", page);
    fwrite(BODY, 1, sizeof BODY, page);
}

void lk_page_end(FILE *page) {
    fputs("<script>", page);
    fwrite(SCRIPT, 1, sizeof SCRIPT, page);
    fputs("</script>\n</html>\n", page);
}

typedef struct writer {
    FILE *page;
    lk_buffer text;
    bool out_of_memory;
} writer;

/* With no < in it, the JSON cannot end the element that holds it, or open a comment. */
static int write_json(const char *json, size_t size, void *page) {
    for (size_t at = 0; at < size; at++) {
        if (json[at] == '<') {
            fputs("\\u003c", page);
        } else {
            putc_unlocked(json[at], page);
        }
    }
    return 0;
}

static void write_string(writer *out, lk_bytes text) {
    out->text.size = 0;
    json_t *string = NULL;
    if (lk_append_as_utf8(&out->text, text)) {
        string =
            json_stringn_nocheck(text.size ? (const char *)out->text.data : "", out->text.size);
    }
    out->out_of_memory |=
        string == NULL || json_dump_callback(string, write_json, out->page, JSON_ENCODE_ANY) != 0;
    json_decref(string);
}

static void write_paths(writer *out, const char *key, const char *const *paths, size_t count) {
    enum { SHOWN = 5 };
    fprintf(out->page, "\"%s\":{\"count\":%zu,\"listed\":[", key, count);
    for (size_t i = 0; i < count && i < SHOWN; i++) {
        fputs(i ? "," : "", out->page);
        write_string(out, lk_bytes_of(paths[i]));
    }
    fputs("]},\n", out->page);
}

/* In the order that pictureOf in page.js reads. */
static void write_entry(writer *out, const lk_entry *entry, bool first) {
    fputs(first ? "[" : ",[", out->page);
    write_string(out, entry->name);
    if (entry->verdict == 0 && !entry->elsewhere) {
        fputs(",", out->page);
        write_string(out, entry->note);
    } else {
        fprintf(out->page,
                ",%" PRIu64 ",%" PRIu32 ",%" PRIu32 ",%" PRIu32 ",%" PRIu32 ",%" PRIu32 ",%d",
                entry->size, entry->width, entry->height, entry->preview, entry->distance,
                entry->differences, entry->in_archive);
    }
    fputs("]", out->page);
}

static void write_list(writer *out, const char *key, lk_entry_list list) {
    fprintf(out->page, "\"%s\":{\"count\":%zu,\"listed\":[", key, list.count);
    for (size_t i = 0; i < list.listed; i++) {
        write_entry(out, &list.entries[i], i == 0);
    }
    fputs("]},\n", out->page);
}

static void write_groups(writer *out, const lk_groups *groups) {
    fprintf(out->page, "\"groups\":{\"count\":%zu,\"listed\":[", groups->group_count);
    for (size_t i = 0; i < groups->groups_listed; i++) {
        const lk_group *group = &groups->groups[i];
        fprintf(out->page, "%s\n[%zu,%" PRIu64 ",", i ? "," : "", group->count, group->freed_bytes);
        write_entry(out, &group->kept, true);
        fputs(",[", out->page);
        for (size_t copy = 0; copy < group->listed; copy++) {
            write_entry(out, &group->copies[copy], copy == 0);
        }
        fputs("]]", out->page);
    }
    fputs("]}", out->page);
}

bool lk_page_write_findings(FILE *page, const lk_groups *groups, const lk_report_options *options,
                            lk_status *status) {
    lk_algorithm_info algorithm;
    if (!lk_algorithm_describe(options->algorithm, &algorithm, status)) {
        return false;
    }
    writer out = {.page = page};
    fprintf(page,
            "<script type=\"application/json\" id=\"findings\">{\"algorithm\":\"%s\","
            "\"threshold\":%" PRIu32 ",\"pictures\":%zu,\"copies\":%zu,\"freedBytes\":%" PRIu64
            ",\"archivedBytes\":%" PRIu64 ",\n",
            algorithm.name, options->threshold, groups->pictures, groups->copies.count,
            groups->freed_bytes, groups->archived_bytes);
    write_paths(&out, "paths", options->paths, options->path_count);
    write_paths(&out, "against", options->against, options->against_count);
    write_list(&out, "errors", groups->errors);
    write_list(&out, "featureless", groups->featureless);
    write_groups(&out, groups);
    fputs("}</script>\n", page);
    lk_buffer_release(&out.text);
    return !out.out_of_memory || lk_fail_memory(status);
}
