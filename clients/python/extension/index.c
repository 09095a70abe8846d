/* An index with no threads and no locks of its own, so that a forked child can go on using it.
 * Changes are made under the GIL. A search pins the view, and then lets the GIL go. */
#include "extension.h"

#include "collection/lookup.h"

#include <lookalike/engine.h>

static const char CAPSULE[] = "lookalike.index";

/* An id may be a path that is not UTF-8, which Python spells with surrogates. */
static const char ID_ERRORS[] = "surrogatepass";

typedef struct held_index {
    const lk_algorithm *algorithm;
    lk_view *view;
    /* A dict from each id to its position. Its keys are exactly str, so using it runs no Python
     * code, which could let another thread in. */
    PyObject *positions;
} held_index;

static int to_index(PyObject *capsule, void *index) {
    return (*(held_index **)index = PyCapsule_GetPointer(capsule, CAPSULE)) != NULL;
}

static void destroy(held_index *index) {
    if (index->view != NULL) {
        lk_view_release(index->view);
    }
    Py_XDECREF(index->positions);
    free(index);
}

static void destroy_capsule(PyObject *capsule) {
    destroy(PyCapsule_GetPointer(capsule, CAPSULE));
}

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *number) {
    const lk_algorithm *algorithm = NULL;
    if (!lk_python_to_algorithm(number, &algorithm)) {
        return NULL;
    }
    held_index *index = malloc(sizeof *index);
    if (index == NULL) {
        return PyErr_NoMemory();
    }
    *index = (held_index){algorithm, lk_view_create(algorithm->shape), PyDict_New()};
    if (index->view == NULL || index->positions == NULL) {
        destroy(index);
        return PyErr_NoMemory();
    }
    PyObject *capsule = PyCapsule_New(index, CAPSULE, destroy_capsule);
    if (capsule == NULL) {
        destroy(index);
    }
    return capsule;
}

/* ---- Changes ---- */

static bool had_memory(bool had) {
    if (!had) {
        PyErr_NoMemory();
    }
    return had;
}

static bool is_id(PyObject *id) {
    if (!PyUnicode_CheckExact(id)) {
        PyErr_SetString(PyExc_TypeError, "an id must be a str");
    }
    return PyUnicode_CheckExact(id);
}

static bool remove_one(held_index *index, PyObject *id) {
    PyObject *position = PyDict_GetItem(index->positions, id);
    return position == NULL ||
           (had_memory(lk_index_remove(&index->view, PyLong_AsUnsignedLongLong(position))) &&
            PyDict_DelItem(index->positions, id) == 0);
}

static bool append(held_index *index, PyObject *id, lk_bytes text, const uint8_t *hash) {
    const lk_algorithm *algorithm = index->algorithm;
    uint64_t code[LK_MAX_SIGNATURE_WORDS];
    lk_signature_from_bytes(hash, algorithm->shape.code_words, code);
    uint8_t space[LK_MAX_LABEL_BYTES];
    lk_stored_reference reference = {.id = text,
                                     .signature = {hash, lk_signature_bytes(algorithm)}};
    lk_bytes label = lk_label_pack(algorithm, &reference, space);
    uint64_t end = lk_view_end(index->view);
    PyObject *position = PyLong_FromUnsignedLongLong(end);
    bool appended =
        position != NULL &&
        had_memory(lk_index_append(&index->view, end, code, label, (lk_lifetime){0, LK_NEVER})) &&
        PyDict_SetItem(index->positions, id, position) == 0;
    Py_XDECREF(position);
    return appended;
}

static bool add_one(held_index *index, PyObject *id, const uint8_t *hash) {
    PyObject *encoded = PyUnicode_AsEncodedString(id, "utf-8", ID_ERRORS);
    if (encoded == NULL) {
        return false;
    }
    lk_bytes text = {(const uint8_t *)PyBytes_AsString(encoded), (size_t)PyBytes_Size(encoded)};
    bool fits = text.size <= LK_MAX_ID_BYTES;
    if (!fits) {
        PyErr_SetString(PyExc_ValueError, "the id is too long");
    }
    bool added = fits && remove_one(index, id) && append(index, id, text, hash);
    Py_DECREF(encoded);
    return added;
}

/* Without the memory to compact, the index is only larger than it need be. */
static void tidy(held_index *index) {
    while (lk_view_wants_compaction(index->view) && lk_index_compact(&index->view)) {
    }
}

static PyObject *add(PyObject *Py_UNUSED(module), PyObject *arguments) {
    held_index *index = NULL;
    PyObject *ids = NULL;
    const char *hashes = NULL;
    Py_ssize_t size = 0;
    if (!PyArg_ParseTuple(arguments, "O&O!y#", to_index, &index, &PyTuple_Type, &ids, &hashes,
                          &size)) {
        return NULL;
    }
    Py_ssize_t count = PyTuple_Size(ids);
    Py_ssize_t each = (Py_ssize_t)lk_signature_bytes(index->algorithm);
    if (size != count * each) {
        return PyErr_Format(PyExc_ValueError, "%zd bytes are not %zd hashes", size, count);
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *id = PyTuple_GetItem(ids, i);
        if (!is_id(id) || !add_one(index, id, (const uint8_t *)hashes + i * each)) {
            return NULL;
        }
    }
    tidy(index);
    Py_RETURN_NONE;
}

static PyObject *remove_id(PyObject *Py_UNUSED(module), PyObject *arguments) {
    held_index *index = NULL;
    PyObject *id = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O", to_index, &index, &id) || !is_id(id)) {
        return NULL;
    }
    bool was_there = PyDict_GetItem(index->positions, id) != NULL;
    if (!remove_one(index, id)) {
        return NULL;
    }
    tidy(index);
    return PyBool_FromLong(was_there);
}

/* ---- Reads. Making a Python object can let another thread in, so each pins its view. ---- */

static PyObject *id_of(const lk_algorithm *algorithm, const lk_entry *entry) {
    lk_bytes id = lk_label_unpack(algorithm, entry).id;
    return PyUnicode_DecodeUTF8((const char *)id.data, (Py_ssize_t)id.size, ID_ERRORS);
}

static PyObject *positions(PyObject *Py_UNUSED(module), PyObject *capsule) {
    held_index *index = NULL;
    return to_index(capsule, &index) ? PyDictProxy_New(index->positions) : NULL;
}

static PyObject *item_of(const lk_algorithm *algorithm, const lk_view *view,
                         const lk_entry *entry) {
    uint64_t signature[LK_MAX_SIGNATURE_WORDS];
    uint8_t hash[sizeof signature];
    lk_entry_signature(algorithm, view, entry, signature);
    lk_signature_to_bytes(signature, algorithm->signature_words, hash);
    return Py_BuildValue("Ny#", id_of(algorithm, entry), hash,
                         (Py_ssize_t)lk_signature_bytes(algorithm));
}

static PyObject *items(PyObject *Py_UNUSED(module), PyObject *capsule) {
    held_index *index = NULL;
    if (!to_index(capsule, &index)) {
        return NULL;
    }
    lk_view *view = lk_view_retain(index->view);
    PyObject *list = PyList_New(0);
    lk_entry entry;
    for (uint64_t at = 0; list != NULL && lk_view_next(view, at, &entry); at = entry.position + 1) {
        if (!lk_python_append(list, item_of(index->algorithm, view, &entry))) {
            Py_CLEAR(list);
        }
    }
    lk_view_release(view);
    return list;
}

typedef struct batch {
    const lk_algorithm *algorithm;
    lk_view *view;
    size_t count;
    size_t limit;
    uint32_t radius;
    int approximate;
    lk_lookup lookups[LK_MAX_BATCH];
} batch;

/* Returns the memory that the lookups point into, or NULL if there is none. */
static void *look_up(batch *queries, const uint8_t *hashes) {
    const lk_algorithm *algorithm = queries->algorithm;
    size_t words = algorithm->signature_words;
    size_t each =
        words + lk_lookup_bytes(algorithm, queries->approximate, queries->limit) / sizeof(uint64_t);
    uint64_t *space = reallocarray(NULL, each, queries->count * sizeof *space);
    if (space == NULL) {
        return NULL;
    }
    lk_lookup *lookups[LK_MAX_BATCH];
    for (size_t i = 0; i < queries->count; i++) {
        uint64_t *signature = space + i * each;
        lookups[i] = &queries->lookups[i];
        lk_signature_from_bytes(hashes + i * lk_signature_bytes(algorithm), words, signature);
        lk_lookup_begin(lookups[i], algorithm, queries->approximate, signature, queries->limit,
                        signature + words);
        lk_lookup_set_radius(lookups[i], queries->radius);
    }
    lk_view_tend(queries->view, lk_lookups_search(queries->view, 0, lookups, queries->count));
    return space;
}

static PyObject *matches_of(const batch *queries, const lk_lookup *lookup) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list != NULL && i < lookup->count; i++) {
        lk_entry entry;
        lk_view_find(queries->view, lk_neighbour_position(lookup->nearest[i]), &entry);
        if (!lk_python_append(list, Py_BuildValue("NII", id_of(queries->algorithm, &entry),
                                                  lk_neighbour_distance(lookup->nearest[i]),
                                                  lk_lookup_differences(lookup, i)))) {
            Py_CLEAR(list);
        }
    }
    return list;
}

static PyObject *search(PyObject *Py_UNUSED(module), PyObject *arguments) {
    held_index *index = NULL;
    const char *hashes = NULL;
    Py_ssize_t size = 0;
    unsigned long long limit = 0;
    batch queries = {0};
    if (!PyArg_ParseTuple(arguments, "O&y#KIp", to_index, &index, &hashes, &size, &limit,
                          &queries.radius, &queries.approximate)) {
        return NULL;
    }
    queries.algorithm = index->algorithm;
    queries.count = (size_t)size / lk_signature_bytes(index->algorithm);
    if (queries.count < 1 || queries.count > LK_MAX_BATCH || limit < 1) {
        return PyErr_Format(PyExc_ValueError, "a search takes 1 to %d hashes", LK_MAX_BATCH);
    }
    queries.view = lk_view_retain(index->view);
    uint64_t held = lk_view_count(queries.view);
    queries.limit = limit <= held ? limit : held + 1;

    PyThreadState *thread = PyEval_SaveThread();
    void *space = look_up(&queries, (const uint8_t *)hashes);
    PyEval_RestoreThread(thread);

    PyObject *lists = space != NULL ? PyList_New(0) : PyErr_NoMemory();
    for (size_t i = 0; lists != NULL && i < queries.count; i++) {
        if (!lk_python_append(lists, matches_of(&queries, &queries.lookups[i]))) {
            Py_CLEAR(lists);
        }
    }
    free(space);
    lk_view_release(queries.view);
    return lists;
}

bool lk_python_add_index(PyObject *module) {
    static PyMethodDef functions[] = {{"index_create", create, METH_O, NULL},
                                      {"index_add", add, METH_VARARGS, NULL},
                                      {"index_remove", remove_id, METH_VARARGS, NULL},
                                      {"index_positions", positions, METH_O, NULL},
                                      {"index_items", items, METH_O, NULL},
                                      {"index_search", search, METH_VARARGS, NULL},
                                      {0}};
    return PyModule_AddFunctions(module, functions) == 0 &&
           PyModule_AddIntConstant(module, "MAX_BATCH", LK_MAX_BATCH) == 0;
}
