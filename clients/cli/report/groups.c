#include "report/groups.h"

#include <stdlib.h>
#include <string.h>

/* What the page spends on an entry besides its text. */
enum { ENTRY_BYTES = 40 };

#define ORDER(left, right) (((left) > (right)) - ((left) < (right)))

bool lk_groups_add(lk_groups *groups, const lk_finding *finding) {
    const lk_file *file = finding->file;
    lk_bytes note = finding->verdict == LK_VERDICT_DUPLICATE ? finding->duplicate_of
                    : finding->verdict == 0                  ? lk_bytes_of(file->status.message)
                                                             : (lk_bytes){0};
    lk_entry entry = {.name.size = file->path.size,
                      .note.size = note.size,
                      .name_offset = groups->text.size,
                      .note_offset = groups->text.size + file->path.size,
                      .size = file->size,
                      .device = file->stamp.device,
                      .inode = file->stamp.inode,
                      .width = file->width,
                      .height = file->height,
                      .distance = finding->distance,
                      .differences = finding->differences,
                      .verdict = finding->verdict,
                      .in_archive = file->archive.size > 0};
    return lk_buffer_append(&groups->text, file->path.data, file->path.size) &&
           lk_buffer_append(&groups->text, note.data, note.size) &&
           lk_buffer_append(&groups->entries, &entry, sizeof entry);
}

static int order_bytes(lk_bytes left, lk_bytes right) {
    size_t shared = left.size < right.size ? left.size : right.size;
    int order = shared ? memcmp(left.data, right.data, shared) : 0;
    return order ? order : ORDER(left.size, right.size);
}

static int by_file(const void *one, const void *other) {
    const lk_entry *left = one;
    const lk_entry *right = other;
    int order = ORDER(left->device, right->device);
    return order ? order : ORDER(left->inode, right->inode);
}

static int by_name(const void *one, const void *other) {
    return order_bytes(((const lk_entry *)one)->name, ((const lk_entry *)other)->name);
}

static int by_name_of_pointer(const void *one, const void *other) {
    return by_name(*(lk_entry *const *)one, *(lk_entry *const *)other);
}

static int by_verdict_and_group(const void *one, const void *other) {
    const lk_entry *left = one;
    const lk_entry *right = other;
    int order = ORDER(left->verdict, right->verdict);
    if (order == 0 && left->verdict == LK_VERDICT_DUPLICATE) {
        order = order_bytes(left->note, right->note);
        order = order ? order : ORDER(right->distance, left->distance);
    }
    return order ? order : by_name(left, right);
}

static int by_importance(const void *one, const void *other) {
    const lk_group *left = one;
    const lk_group *right = other;
    int order = ORDER(right->count, left->count);
    order = order ? order : ORDER(right->freed_bytes, left->freed_bytes);
    return order ? order : by_name(&left->kept, &right->kept);
}

/* A file with several names is freed once, and only if all those that were seen are dropped. */
static void mark_freed(lk_entry *entries, size_t count) {
    qsort(entries, count, sizeof *entries, by_file);
    for (size_t first = 0, end = 0; first < count; first = end) {
        bool all_dropped = true;
        for (; end < count && by_file(&entries[first], &entries[end]) == 0; end++) {
            all_dropped &= entries[end].verdict == LK_VERDICT_DUPLICATE && !entries[end].in_archive;
        }
        entries[first].frees = all_dropped;
    }
}

/* Takes from the front of `rest` those with this verdict. */
static lk_entry_list take(lk_entry_list *rest, lk_verdict verdict) {
    lk_entry_list taken = {.entries = rest->entries};
    while (taken.count < rest->count && taken.entries[taken.count].verdict == verdict) {
        taken.count++;
    }
    rest->entries += taken.count;
    rest->count -= taken.count;
    return taken;
}

static const lk_entry *find(lk_entry_list list, const lk_entry *named) {
    return list.count ? bsearch(named, list.entries, list.count, sizeof *named, by_name) : NULL;
}

static bool starts_group(const lk_entry *copies, size_t i) {
    return i == 0 || !lk_bytes_equal(copies[i].note, copies[i - 1].note);
}

static bool form_groups(lk_groups *groups, lk_entry_list new, bool against) {
    lk_entry *copies = groups->copies.entries;
    size_t count = 0;
    for (size_t i = 0; i < groups->copies.count; i++) {
        count += starts_group(copies, i);
    }
    groups->groups = calloc(count + 1, sizeof *groups->groups);
    if (groups->groups == NULL) {
        return false;
    }
    for (size_t i = 0; i < groups->copies.count; i++) {
        if (starts_group(copies, i)) {
            lk_entry named = {.name = copies[i].note, .elsewhere = true};
            const lk_entry *kept = against ? NULL : find(new, &named);
            kept = kept || against ? kept : find(groups->featureless, &named);
            groups->groups[groups->group_count++] =
                (lk_group){.kept = kept ? *kept : named, .copies = &copies[i]};
        }
        lk_group *group = &groups->groups[groups->group_count - 1];
        group->count++;
        group->freed_bytes += copies[i].frees ? copies[i].size : 0;
        groups->freed_bytes += copies[i].frees ? copies[i].size : 0;
        groups->archived_bytes += copies[i].in_archive ? copies[i].size : 0;
    }
    qsort(groups->groups, count, sizeof *groups->groups, by_importance);
    return true;
}

static bool spend(size_t *room, size_t bytes) {
    bool fits = bytes + ENTRY_BYTES <= *room;
    *room = fits ? *room - bytes - ENTRY_BYTES : 0;
    return fits;
}

static void want_preview(lk_groups *groups, lk_entry *entry) {
    if (groups->previewed_count < LK_PAGE_PREVIEWS) {
        groups->previewed[groups->previewed_count++] = entry;
    }
}

static void list_others(lk_entry_list *list) {
    size_t room = LK_PAGE_OTHER_BYTES;
    while (list->listed < list->count && spend(&room, list->entries[list->listed].name.size +
                                                          list->entries[list->listed].note.size)) {
        list->listed++;
    }
}

/* Deals out room and previews a copy to each group in turn, so that no group starves the rest. */
static void list_groups(lk_groups *groups) {
    size_t room = LK_PAGE_GROUP_BYTES;
    for (size_t round = 0; round < groups->groups[0].count; round++) {
        for (lk_group *group = groups->groups; group->count > round; group++) {
            size_t kept_bytes = round == 0 ? group->kept.name.size + ENTRY_BYTES : 0;
            if (!spend(&room, kept_bytes + group->copies[round].name.size)) {
                return;
            }
            group->listed++;
            if (round == 0) {
                groups->groups_listed++;
                want_preview(groups, &group->kept);
            }
            if (round < LK_PAGE_PREVIEWS_A_GROUP) {
                want_preview(groups, &group->copies[round]);
            }
        }
    }
}

bool lk_groups_arrange(lk_groups *groups, bool against) {
    lk_entry_list rest = {(lk_entry *)groups->entries.data, groups->entries.size / sizeof(lk_entry),
                          0};
    if (rest.count == 0) {
        return true;
    }
    groups->pictures = rest.count;
    for (size_t i = 0; i < rest.count; i++) {
        rest.entries[i].name.data = groups->text.data + rest.entries[i].name_offset;
        rest.entries[i].note.data = groups->text.data + rest.entries[i].note_offset;
    }
    mark_freed(rest.entries, rest.count);
    qsort(rest.entries, rest.count, sizeof(lk_entry), by_verdict_and_group);
    groups->errors = take(&rest, 0);
    lk_entry_list new = take(&rest, LK_VERDICT_NEW);
    groups->copies = take(&rest, LK_VERDICT_DUPLICATE);
    groups->featureless = take(&rest, LK_VERDICT_FEATURELESS);
    groups->previewed = calloc(LK_PAGE_PREVIEWS, sizeof(lk_entry *));
    if (groups->previewed == NULL || !form_groups(groups, new, against)) {
        return false;
    }
    list_others(&groups->errors);
    list_others(&groups->featureless);
    for (size_t i = 0; i < groups->featureless.listed && i < LK_PAGE_FEATURELESS_PREVIEWS; i++) {
        want_preview(groups, &groups->featureless.entries[i]);
    }
    list_groups(groups);
    qsort(groups->previewed, groups->previewed_count, sizeof(lk_entry *), by_name_of_pointer);
    return true;
}

size_t lk_groups_find_previewed(const lk_groups *groups, lk_bytes name) {
    size_t low = 0;
    for (size_t high = groups->previewed_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (order_bytes(groups->previewed[middle]->name, name) < 0) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

void lk_groups_release(lk_groups *groups) {
    lk_buffer_release(&groups->entries);
    lk_buffer_release(&groups->text);
    free(groups->groups);
    free(groups->previewed);
}
