/* Loads a shared library when a file first needs it. Until then it costs no memory, and the
 * program starts without it. */
#ifndef LOOKALIKE_IMAGE_LOADER_H
#define LOOKALIKE_IMAGE_LOADER_H

#include <stdbool.h>
#include <stddef.h>

typedef struct lk_symbol {
    const char *name;
    /* The address of a pointer to a function. */
    void *slot;
} lk_symbol;

/* For a list of functions: a member of a table, and its entry for a table named `library`. */
#define LK_FUNCTION_SLOT(name) __typeof__(name) *(name);
#define LK_FUNCTION_SYMBOL(name) {#name, &library.name},

/* False unless the library and all the symbols are there. It is never unloaded. */
bool lk_load_library(const char *file, const lk_symbol *symbols, size_t count);

#endif
