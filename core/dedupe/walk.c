#include "dedupe/walk.h"

#include "base/buffer.h"
#include "dedupe/exclude.h"
#include "dedupe/file.h"
#include "dedupe/map.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

typedef struct walk {
    const lk_scan_options *options;
    bool (*visit)(void *context, const lk_listed *listed);
    void *context;
    /* The locations of the paths so far. No link to a folder is followed below a path, so these
     * tell all that has been listed, and there can be no loop. */
    lk_map given;
    /* Each has a terminator beyond its size. */
    lk_buffer path;
    lk_buffer location;
    /* The path that is being walked leads into trash. */
    bool is_in_trash;
} walk;

/* A folder's name ends in a slash, which makes it sort as the paths within it do. */
typedef struct listing {
    lk_buffer names;
    size_t count;
} listing;

static void cut(lk_buffer *text, size_t size) {
    text->size = size;
    text->data[size] = '\0';
}

static bool add_name(lk_buffer *text, const char *name, size_t length) {
    bool needs_slash = text->size > 0 && text->data[text->size - 1] != '/';
    if ((needs_slash && !lk_buffer_append(text, "/", 1)) || !lk_buffer_append(text, name, length) ||
        lk_buffer_extend(text, 1) == NULL) {
        return false;
    }
    cut(text, text->size - 1);
    return true;
}

static lk_listed here(const walk *walker, bool is_given) {
    return (lk_listed){.path = (const char *)walker->path.data,
                       .location = (const char *)walker->location.data,
                       .is_given = is_given,
                       .is_trash = walker->is_in_trash};
}

static bool names_folder(DIR *folder, const struct dirent *entry) {
    struct stat state;
    return entry->d_type == DT_DIR ||
           (entry->d_type == DT_UNKNOWN &&
            fstatat(dirfd(folder), entry->d_name, &state, AT_SYMLINK_NOFOLLOW) == 0 &&
            S_ISDIR(state.st_mode));
}

static bool is_dots(const char *path) {
    const char *name = basename(path);
    return strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

/* Returns an errno value. */
static int read_names(const char *path, listing *list) {
    DIR *folder = opendir(path);
    if (folder == NULL) {
        return errno;
    }
    int error = 0;
    while (error == 0) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (entry == NULL) {
            error = errno;
            break;
        }
        if (!is_dots(entry->d_name)) {
            const char *ending = names_folder(folder, entry) ? "/" : "";
            bool added = lk_buffer_append(&list->names, entry->d_name, strlen(entry->d_name)) &&
                         lk_buffer_append(&list->names, ending, strlen(ending) + 1);
            error = added ? 0 : ENOMEM;
            list->count += added;
        }
    }
    closedir(folder);
    return error;
}

static int compare_names(const void *left, const void *right) {
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static const char **sort_names(const listing *list) {
    const char **names = malloc((list->count + 1) * sizeof *names);
    if (names != NULL) {
        const char *name = (const char *)list->names.data;
        for (size_t i = 0; i < list->count; i++, name += strlen(name) + 1) {
            names[i] = name;
        }
        qsort(names, list->count, sizeof *names, compare_names);
    }
    return names;
}

static bool leads_into_trash(const char *link) {
    char *target = realpath(link, NULL);
    bool leads = target != NULL && lk_is_in_trash(target, false);
    free(target);
    return leads;
}

static bool visit_file(walk *walker, bool is_given) {
    lk_listed listed = here(walker, is_given);
    struct stat state;
    bool exists = lstat(listed.path, &state) == 0;
    if (exists && S_ISLNK(state.st_mode)) {
        listed.is_link = true;
        listed.is_trash |= walker->options->skip_trash && leads_into_trash(listed.path);
        exists = stat(listed.path, &state) == 0;
    }
    if (!exists) {
        listed.kind = LK_LISTED_UNREACHABLE;
        listed.error = errno;
    } else if (S_ISREG(state.st_mode)) {
        listed.stamp = lk_stamp_of(&state);
    } else {
        listed.kind = S_ISDIR(state.st_mode) ? LK_LISTED_FOLDER_LINK : LK_LISTED_SPECIAL;
    }
    return walker->visit(walker->context, &listed);
}

static bool visit_folder(walk *walker);

static bool visit_here(walk *walker, bool is_folder, bool is_given) {
    lk_listed listed = here(walker, is_given);
    /* Or else ".*", which is meant for hidden files, would exclude ".". */
    lk_exclusion exclusion =
        is_given && is_folder && is_dots(listed.path)
            ? LK_INCLUDED
            : lk_exclusion_of(walker->options, listed.path, listed.location, is_folder);
    if (exclusion == LK_EXCLUDED || (exclusion == LK_TRASH && !is_given)) {
        listed.kind = exclusion == LK_EXCLUDED ? LK_LISTED_EXCLUDED : LK_LISTED_TRASH;
        return walker->visit(walker->context, &listed);
    }
    return is_folder ? visit_folder(walker) : visit_file(walker, is_given);
}

static bool visit_name(walk *walker, const char *name) {
    size_t path_size = walker->path.size;
    size_t location_size = walker->location.size;
    size_t length = strcspn(name, "/");
    if (!add_name(&walker->path, name, length) || !add_name(&walker->location, name, length)) {
        return false;
    }
    lk_bytes location = {walker->location.data, walker->location.size};
    bool going_on = lk_map_find(&walker->given, location) != NULL ||
                    visit_here(walker, name[length] == '/', false);
    cut(&walker->path, path_size);
    cut(&walker->location, location_size);
    return going_on;
}

/* The depth is bounded by PATH_MAX, past which a folder cannot be opened. */
static bool visit_folder(walk *walker) {
    listing list = {0};
    lk_listed closed = here(walker, false);
    closed.kind = LK_LISTED_CLOSED_FOLDER;
    closed.error = read_names(closed.path, &list);
    const char **names = sort_names(&list);
    bool going_on = names != NULL && (closed.error == 0 || walker->visit(walker->context, &closed));
    for (size_t i = 0; going_on && i < list.count; i++) {
        going_on = visit_name(walker, names[i]);
    }
    free(names);
    lk_buffer_release(&list.names);
    return going_on;
}

/* An earlier path that lies above this one has listed it, unless there is trash on the way. */
static bool was_listed(const walk *walker, bool is_folder) {
    char *location = (char *)walker->location.data;
    size_t whole = walker->location.size;
    const lk_scan_options trash = {.skip_trash = walker->options->skip_trash};
    for (size_t size = whole; size > 0; size--) {
        bool is_root = size == 1 && location[0] == '/';
        bool is_boundary = is_root || size == whole || location[size] == '/';
        if (is_boundary &&
            lk_map_find(&walker->given, (lk_bytes){walker->location.data, size}) != NULL) {
            return size == whole || lk_exclusion_below(&trash, location, location, whole - size - 1,
                                                       is_folder) == LK_INCLUDED;
        }
    }
    return false;
}

static bool visit_given(walk *walker, const char *path) {
    struct stat state;
    bool exists = stat(path, &state) == 0;
    char *found = lk_locate(path);
    const char *text = found != NULL ? found : path;
    walker->path.size = walker->location.size = 0;
    bool named = add_name(&walker->path, path, strlen(path)) &&
                 add_name(&walker->location, text, strlen(text));
    free(found);
    if (!named) {
        return false;
    }
    if (!exists) {
        return visit_file(walker, true);
    }
    bool is_folder = S_ISDIR(state.st_mode);
    walker->is_in_trash =
        walker->options->skip_trash && lk_is_in_trash((char *)walker->location.data, is_folder);
    lk_bytes location = {walker->location.data, walker->location.size};
    return was_listed(walker, is_folder) ||
           (lk_map_include(&walker->given, location) && visit_here(walker, is_folder, true));
}

bool lk_walk(const lk_scan_options *options, bool (*visit)(void *context, const lk_listed *listed),
             void *context) {
    walk walker = {.options = options, .visit = visit, .context = context};
    bool going_on = true;
    for (size_t i = 0; going_on && i < options->path_count; i++) {
        going_on = visit_given(&walker, options->paths[i]);
    }
    lk_map_release(&walker.given);
    lk_buffer_release(&walker.path);
    lk_buffer_release(&walker.location);
    return going_on;
}
