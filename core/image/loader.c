/* Loads optional codec libraries with dlopen. */
#include "image/internal.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

bool lk_load_library(const char *file, const lk_symbol *symbols, size_t count) {
    void *handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    for (size_t index = 0; handle && index < count; index++) {
        void *address = dlsym(handle, symbols[index].name);
        if (!address) {
            return false;
        }
        memcpy(symbols[index].slot, &address, sizeof address);
    }
    return handle != NULL;
}

/* The last entry is for a build with none of them. */
static bool (*const LOADERS[])(void) = {
#ifdef LOOKALIKE_HAVE_TIFF
    [LK_LIBRARY_TIFF] = lk_load_tiff,
#endif
#ifdef LOOKALIKE_HAVE_HEIF
    [LK_LIBRARY_HEIF] = lk_load_heif,
#endif
#ifdef LOOKALIKE_HAVE_JXL
    [LK_LIBRARY_JXL] = lk_load_jxl,
#endif
#ifdef LOOKALIKE_HAVE_JPEG2000
    [LK_LIBRARY_JPEG2000] = lk_load_jpeg2000,
#endif
#ifdef LOOKALIKE_HAVE_RAW
    [LK_LIBRARY_RAW] = lk_load_raw,
#endif
    [LK_LIBRARIES] = NULL,
};

static bool load(lk_library_id library) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static enum { UNTRIED, ABSENT, LOADED } states[LK_LIBRARIES];
    pthread_mutex_lock(&lock);
    if (states[library] == UNTRIED) {
        states[library] = LOADERS[library] != NULL && LOADERS[library]() ? LOADED : ABSENT;
    }
    bool is_loaded = states[library] == LOADED;
    pthread_mutex_unlock(&lock);
    return is_loaded;
}

/* Set once, in a helper. */
static struct {
    uint32_t fixed;
    void (*missing)(lk_library_id library);
} loading;

bool lk_require_library(lk_library_id library) {
    if (loading.missing && (loading.fixed >> library & 1) == 0) {
        loading.missing(library);
    }
    return load(library);
}

void lk_libraries_fix(uint32_t libraries, void (*missing)(lk_library_id library)) {
    for (lk_library_id library = 0; library < LK_LIBRARIES; library++) {
        if (libraries >> library & 1) {
            (void)load(library);
        }
    }
    loading.fixed = libraries;
    loading.missing = missing;
}

bool lk_is_in_helper(void) {
    return loading.missing != NULL;
}
