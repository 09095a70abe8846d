#include "dedupe/walk.h"

#include "base/buffer.h"
#include "dedupe/file.h"
#include "dedupe/map.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

typedef struct walk {
    bool (*visit)(void *context, const lk_listed *listed);
    void *context;
    /* The locations of the paths so far. No link to a folder is followed below a path, so these
     * tell all that has been listed, and there can be no loop. */
    lk_map given;
    /* Each has a terminator beyond its size. */
    lk_buffer path;
    lk_buffer location;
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
                       .is_given = is_given};
}

static bool is_folder(DIR *folder, const struct dirent *entry) {
    struct stat state;
    return entry->d_type == DT_DIR ||
           (entry->d_type == DT_UNKNOWN &&
            fstatat(dirfd(folder), entry->d_name, &state, AT_SYMLINK_NOFOLLOW) == 0 &&
            S_ISDIR(state.st_mode));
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
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) {
            const char *ending = is_folder(folder, entry) ? "/" : "";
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

static bool visit_file(walk *walker, bool is_given) {
    lk_listed listed = here(walker, is_given);
    struct stat state;
    if (stat(listed.path, &state) != 0) {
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

static bool visit_name(walk *walker, const char *name) {
    size_t path_size = walker->path.size;
    size_t location_size = walker->location.size;
    size_t length = strcspn(name, "/");
    if (!add_name(&walker->path, name, length) || !add_name(&walker->location, name, length)) {
        return false;
    }
    lk_bytes location = {walker->location.data, walker->location.size};
    bool going_on = lk_map_find(&walker->given, location) != NULL ||
                    (name[length] == '/' ? visit_folder(walker) : visit_file(walker, false));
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

static bool was_listed(const walk *walker, lk_bytes location) {
    for (size_t size = 1; size <= location.size; size++) {
        bool is_root = size == 1 && location.data[0] == '/';
        bool is_boundary = is_root || size == location.size || location.data[size] == '/';
        if (is_boundary && lk_map_find(&walker->given, (lk_bytes){location.data, size}) != NULL) {
            return true;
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
    lk_bytes location = {walker->location.data, walker->location.size};
    return was_listed(walker, location) ||
           (lk_map_include(&walker->given, location) &&
            (S_ISDIR(state.st_mode) ? visit_folder(walker) : visit_file(walker, true)));
}

bool lk_walk(const char *const *paths, size_t count,
             bool (*visit)(void *context, const lk_listed *listed), void *context) {
    walk walker = {.visit = visit, .context = context};
    bool going_on = true;
    for (size_t i = 0; going_on && i < count; i++) {
        going_on = visit_given(&walker, paths[i]);
    }
    lk_map_release(&walker.given);
    lk_buffer_release(&walker.path);
    lk_buffer_release(&walker.location);
    return going_on;
}
