/* An index with no threads and no locks of its own, so that a forked child can go on using it.
 * Changes are made under the GIL. A search pins the view, and then lets the GIL go. */
#include "extension.h"

#include "collection/matching.h"

#include <lookalike/engine.h>
#include <lookalike/hash.h>

static const char CAPSULE[] = "lookalike.index";

/* An id may be a path that is not UTF-8, which Python spells with surrogates. */
static const char ID_ERRORS[] = "surrogatepass";

typedef struct held_index {
    const lk_algorithm *algorithm;
    lk_view *view;
    /* A dict from each id to its position. Its keys are exactly str, so using it runs no Python
     * code, which could let another thread in. */
    PyObject *positions;
    /* A dict from the position of each picture to its evidence, which is bytes: a byte that says
     * whether there is a digest, room for one, and the sketch if it has one. */
    PyObject *evidence;
} held_index;

enum { SKETCH_START = 1 + LK_DIGEST_BYTES };

static lk_bytes bytes_of(PyObject *bytes) {
    return (lk_bytes){(const uint8_t *)PyBytes_AsString(bytes), (size_t)PyBytes_Size(bytes)};
}

static lk_bytes digest_in(lk_bytes evidence) {
    return (lk_bytes){evidence.data + 1, evidence.data[0] != 0 ? LK_DIGEST_BYTES : 0};
}

static lk_bytes sketch_in(lk_bytes evidence) {
    return (lk_bytes){evidence.data + SKETCH_START, evidence.size - SKETCH_START};
}

static bool is_evidence(PyObject *evidence) {
    if (!PyBytes_CheckExact(evidence) || PyBytes_Size(evidence) < SKETCH_START) {
        PyErr_SetString(PyExc_ValueError, "a picture's digest and sketch are malformed");
        return false;
    }
    lk_status status = {0};
    lk_bytes sketch = sketch_in(bytes_of(evidence));
    return sketch.size == 0 || lk_sketch_check(sketch, &status) || lk_python_raise(&status) != NULL;
}

static int to_index(PyObject *capsule, void *index) {
    return (*(held_index **)index = PyCapsule_GetPointer(capsule, CAPSULE)) != NULL;
}

static void destroy(held_index *index) {
    if (index->view != NULL) {
        lk_view_release(index->view);
    }
    Py_XDECREF(index->positions);
    Py_XDECREF(index->evidence);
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
    *index = (held_index){algorithm, lk_view_create(algorithm->shape), PyDict_New(), PyDict_New()};
    if (index->view == NULL || index->positions == NULL || index->evidence == NULL) {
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
            (PyDict_GetItem(index->evidence, position) == NULL ||
             PyDict_DelItem(index->evidence, position) == 0) &&
            PyDict_DelItem(index->positions, id) == 0);
}

static bool append(held_index *index, PyObject *id, lk_bytes text, const uint8_t *hash,
                   PyObject *evidence) {
    const lk_algorithm *algorithm = index->algorithm;
    uint64_t code[LK_MAX_SIGNATURE_WORDS];
    lk_signature_from_bytes(hash, algorithm->shape.code_words, code);
    uint8_t space[LK_MAX_METADATA_BYTES];
    lk_stored_reference reference = {.id = text,
                                     .signature = {hash, lk_signature_bytes(algorithm)}};
    if (evidence != Py_None) {
        reference.digest = digest_in(bytes_of(evidence));
        reference.sketch_size = (uint32_t)sketch_in(bytes_of(evidence)).size;
    }
    lk_bytes metadata = lk_metadata_pack(algorithm, &reference, NULL, space);
    uint64_t end = lk_view_end(index->view);
    PyObject *position = PyLong_FromUnsignedLongLong(end);
    bool appended =
        position != NULL &&
        (evidence == Py_None || PyDict_SetItem(index->evidence, position, evidence) == 0) &&
        had_memory(
            lk_index_append(&index->view, end, code, metadata, (lk_lifetime){0, LK_NEVER})) &&
        PyDict_SetItem(index->positions, id, position) == 0;
    Py_XDECREF(position);
    return appended;
}

static bool add_one(held_index *index, PyObject *id, const uint8_t *hash, PyObject *evidence) {
    PyObject *encoded = PyUnicode_AsEncodedString(id, "utf-8", ID_ERRORS);
    if (encoded == NULL) {
        return false;
    }
    lk_bytes text = bytes_of(encoded);
    bool fits = text.size <= LK_MAX_ID_BYTES;
    if (!fits) {
        PyErr_SetString(PyExc_ValueError, "the id is too long");
    }
    bool added = fits && remove_one(index, id) && append(index, id, text, hash, evidence);
    Py_DECREF(encoded);
    return added;
}

/* Without the memory to compact, the index is only larger than it need be. */
static void compact_if_due(held_index *index) {
    while (lk_view_wants_compaction(index->view) && lk_index_compact(&index->view)) {
    }
}

static PyObject *add(PyObject *Py_UNUSED(module), PyObject *arguments) {
    held_index *index = NULL;
    PyObject *ids = NULL;
    const char *hashes = NULL;
    Py_ssize_t size = 0;
    PyObject *evidence = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O!y#O!", to_index, &index, &PyTuple_Type, &ids, &hashes,
                          &size, &PyTuple_Type, &evidence)) {
        return NULL;
    }
    Py_ssize_t count = PyTuple_Size(ids);
    Py_ssize_t each = (Py_ssize_t)lk_signature_bytes(index->algorithm);
    if (size != count * each) {
        return PyErr_Format(PyExc_ValueError, "%zd bytes are not %zd hashes", size, count);
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *id = PyTuple_GetItem(ids, i);
        PyObject *known = i < PyTuple_Size(evidence) ? PyTuple_GetItem(evidence, i) : Py_None;
        if (!is_id(id) || (known != Py_None && !is_evidence(known)) ||
            !add_one(index, id, (const uint8_t *)hashes + i * each, known)) {
            return NULL;
        }
    }
    compact_if_due(index);
    Py_RETURN_NONE;
}

static PyObject *check_evidence(PyObject *Py_UNUSED(module), PyObject *evidence) {
    if (!is_evidence(evidence)) {
        return NULL;
    }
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
    compact_if_due(index);
    return PyBool_FromLong(was_there);
}

/* ---- Reads. Making a Python object can let another thread in, so each pins its view. ---- */

static PyObject *id_of(const lk_algorithm *algorithm, const lk_index_entry *entry) {
    lk_bytes id = lk_metadata_unpack(algorithm, entry).id;
    return PyUnicode_DecodeUTF8((const char *)id.data, (Py_ssize_t)id.size, ID_ERRORS);
}

static PyObject *positions(PyObject *Py_UNUSED(module), PyObject *capsule) {
    held_index *index = NULL;
    return to_index(capsule, &index) ? PyDictProxy_New(index->positions) : NULL;
}

/* Borrowed. NULL, perhaps with an exception set, if there is none. */
static PyObject *evidence_at(PyObject *evidence, uint64_t position) {
    PyObject *key = PyLong_FromUnsignedLongLong(position);
    PyObject *found = key != NULL ? PyDict_GetItem(evidence, key) : NULL;
    Py_XDECREF(key);
    return found;
}

static PyObject *item_of(const lk_algorithm *algorithm, const lk_view *view,
                         const lk_index_entry *entry, PyObject *evidence) {
    uint64_t signature[LK_MAX_SIGNATURE_WORDS];
    uint8_t hash[sizeof signature];
    lk_entry_signature(algorithm, view, entry, signature);
    lk_signature_to_bytes(signature, algorithm->signature_words, hash);
    PyObject *known = evidence_at(evidence, entry->position);
    return Py_BuildValue("Ny#O", id_of(algorithm, entry), hash,
                         (Py_ssize_t)lk_signature_bytes(algorithm),
                         known != NULL ? known : Py_None);
}

static PyObject *items(PyObject *Py_UNUSED(module), PyObject *capsule) {
    held_index *index = NULL;
    if (!to_index(capsule, &index)) {
        return NULL;
    }
    PyObject *evidence = PyDict_New();
    if (evidence == NULL || PyDict_Update(evidence, index->evidence) != 0) {
        Py_XDECREF(evidence);
        return NULL;
    }
    lk_view *view = lk_view_retain(index->view);
    PyObject *list = PyList_New(0);
    lk_index_entry entry;
    for (uint64_t at = 0; list != NULL && lk_view_next(view, at, &entry); at = entry.position + 1) {
        if (!lk_python_append(list, item_of(index->algorithm, view, &entry, evidence))) {
            Py_CLEAR(list);
        }
    }
    Py_DECREF(evidence);
    lk_view_release(view);
    return list;
}

/* ---- Searching ---- */

typedef struct batch {
    const lk_algorithm *algorithm;
    PyObject *evidence;
    lk_view *view;
    size_t count;
    size_t limit;
    uint32_t radius;
    int compatible;
    int approximate;
    int exhaustive;
    lk_grading_terms terms;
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
        lookups[i]->exhaustive = queries->exhaustive;
    }
    lk_view_build_tables(queries->view,
                         lk_lookups_search(queries->view, 0, lookups, queries->count));
    return space;
}

/* ---- Grading one query ---- */

/* A candidate's evidence, held so that it can be read without the GIL. */
typedef struct held_evidence {
    uint64_t position;
    PyObject *owner;
    lk_bytes bytes;
} held_evidence;

typedef struct examining {
    const batch *queries;
    const lk_lookup *lookup;
    lk_shortlist list;
    /* In order of position. */
    held_evidence *held;
    size_t held_count;
    /* The query: a subject's capsule or evidence, and the subject that it gives. */
    PyObject *opened;
    lk_subject of_sketch;
    lk_subject *query;
    lk_graded graded;
    lk_status status;
} examining;

static int find_position(const void *position, const void *held) {
    uint64_t sought = *(const uint64_t *)position;
    uint64_t found = ((const held_evidence *)held)->position;
    return (sought > found) - (sought < found);
}

static lk_bytes evidence_of(const examining *work, const lk_candidate *candidate) {
    const held_evidence *held =
        bsearch(&candidate->position, work->held, work->held_count, sizeof *held, find_position);
    return held->bytes;
}

static bool rank(void *context, lk_candidate *candidate) {
    const examining *work = context;
    lk_subject reference;
    lk_subject_of_sketch(&reference, sketch_in(evidence_of(work, candidate)));
    lk_candidate_rank(candidate, work->query, &reference);
    return true;
}

static void read_signature(const examining *work, const lk_candidate *candidate,
                           uint64_t *signature) {
    lk_index_entry entry;
    lk_view_find(work->queries->view, candidate->position, &entry);
    lk_entry_signature(work->queries->algorithm, work->queries->view, &entry, signature);
}

static bool measure(void *context, lk_candidate *candidate) {
    const examining *work = context;
    uint64_t signature[LK_MAX_SIGNATURE_WORDS];
    read_signature(work, candidate, signature);
    lk_candidate_measure(candidate, work->lookup, signature);
    return true;
}

static bool verify(void *context, lk_candidate *candidate, bool fully) {
    examining *work = context;
    uint64_t signature[LK_MAX_SIGNATURE_WORDS];
    bool has_keypoints = work->queries->algorithm == &lk_keypoints_algorithm;
    if (has_keypoints) {
        read_signature(work, candidate, signature);
    }
    lk_keypoint_pair keypoints =
        lk_keypoint_pair_of(work->lookup->query.codes, signature, work->queries->compatible);
    lk_subject reference;
    lk_subject_of_sketch(&reference, sketch_in(evidence_of(work, candidate)));
    bool verified = lk_candidate_verify(candidate, work->query, &reference,
                                        has_keypoints ? &keypoints : NULL, fully, &work->status);
    lk_subject_close(&reference);
    return verified;
}

/* False if another thread has removed a candidate, or with an exception set. */
static bool hold_evidence(examining *work) {
    const lk_candidate *items = lk_shortlist_items(&work->list);
    size_t count = lk_shortlist_count(&work->list);
    work->held = calloc(count + 1, sizeof *work->held);
    for (size_t i = 0; work->held != NULL && i < count; i++) {
        if (items[i].verifiable || items[i].unidentified) {
            PyObject *owner = evidence_at(work->queries->evidence, items[i].position);
            if (owner == NULL) {
                return false;
            }
            Py_INCREF(owner);
            work->held[work->held_count++] =
                (held_evidence){items[i].position, owner, bytes_of(owner)};
        }
    }
    return had_memory(work->held != NULL);
}

static bool identify(examining *work, PyObject *query) {
    lk_candidate *items = lk_shortlist_items(&work->list);
    PyObject *digest = NULL;
    for (size_t i = 0; i < lk_shortlist_count(&work->list); i++) {
        if (!items[i].unidentified) {
            continue;
        }
        digest = digest != NULL ? digest : PyObject_CallMethod(query, "digest", NULL);
        if (digest == NULL) {
            return false;
        }
        if (lk_bytes_equal(bytes_of(digest), digest_in(evidence_of(work, &items[i])))) {
            items[i].identical = (items[i].distance != LK_UNMEASURED || measure(work, &items[i])) &&
                                 items[i].distance == 0;
        }
    }
    Py_XDECREF(digest);
    return true;
}

/* Decodes the query only if there is something to verify it against. */
static bool open_query(examining *work, PyObject *query) {
    const lk_candidate *items = lk_shortlist_items(&work->list);
    bool needed = false;
    for (size_t i = 0; i < lk_shortlist_count(&work->list); i++) {
        needed |= items[i].verifiable && !items[i].identical;
    }
    if (!needed) {
        return true;
    }
    work->opened = PyObject_CallMethod(query, "open", NULL);
    if (work->opened == NULL) {
        return false;
    }
    if (PyBytes_Check(work->opened)) {
        lk_subject_of_sketch(&work->of_sketch, sketch_in(bytes_of(work->opened)));
        work->query = &work->of_sketch;
        return true;
    }
    lk_python_subject *subject = PyCapsule_GetPointer(work->opened, "subject");
    work->query = subject != NULL ? &subject->subject : NULL;
    return subject != NULL;
}

/* False if it must be searched for again, or with an exception set. */
static bool grade(examining *work, PyObject *query, lk_grading_terms *terms) {
    lk_shortlisting from = {.lookup = work->lookup,
                            .view = work->queries->view,
                            .members = work->queries->view,
                            .threshold = terms->threshold,
                            .verifies = lk_needs_verifying(terms->acceptance),
                            .has_bytes = true,
                            .gathers = true,
                            .patient = true};
    PyThreadState *thread = PyEval_SaveThread();
    bool listed = lk_shortlist_update(&work->list, &from, &work->status);
    PyEval_RestoreThread(thread);
    if (!had_memory(listed) || !hold_evidence(work) || !identify(work, query) ||
        !open_query(work, query)) {
        return false;
    }
    PyObject *is_thumbnail = PyObject_GetAttrString(query, "is_thumbnail");
    if (is_thumbnail == NULL) {
        return false;
    }
    terms->coarse_only = is_thumbnail == Py_True;
    Py_DECREF(is_thumbnail);
    thread = PyEval_SaveThread();
    work->graded =
        lk_shortlist_grade(&work->list, terms, &(lk_examiner){rank, measure, verify, work}, false);
    PyEval_RestoreThread(thread);
    return !work->graded.unfinished || lk_python_raise(&work->status) != NULL;
}

static void release(examining *work) {
    for (size_t i = 0; i < work->held_count; i++) {
        Py_XDECREF(work->held[i].owner);
    }
    free(work->held);
    lk_subject_close(&work->of_sketch);
    Py_XDECREF(work->opened);
    lk_buffer_release(&work->list.items);
}

/* ---- Answers ---- */

static PyObject *matches_of(const examining *work, const lk_grading_terms *terms, bool is_graded) {
    const batch *queries = work->queries;
    PyObject *list = PyList_New(0);
    lk_candidate match;
    for (size_t i = 0;
         list != NULL &&
         (is_graded ? lk_shortlist_match(&work->list, &work->graded, work->lookup, terms, i, &match)
                    : lk_plain_match(work->lookup, terms, LK_GRADE_UNVERIFIED, i, &match));
         i++) {
        lk_index_entry entry;
        lk_view_find(queries->view, match.position, &entry);
        if (!lk_python_append(list, Py_BuildValue("Niii", id_of(queries->algorithm, &entry),
                                                  match.distance, match.differences,
                                                  match.listed_grade))) {
            Py_CLEAR(list);
        }
    }
    return list;
}

static PyObject *answer(const batch *queries, const lk_lookup *lookup, PyObject *query) {
    lk_grading_terms terms = queries->terms;
    examining work = {.queries = queries, .lookup = lookup};
    bool is_near =
        lookup->count > 0 && lk_neighbour_distance(lookup->nearest[0]) <= terms.threshold;
    bool is_graded =
        (is_near || lk_lookup_has_doubtful(lookup, terms.threshold)) && query != Py_None;
    PyObject *result = NULL;
    if (!is_graded || grade(&work, query, &terms)) {
        bool accepted = is_graded ? work.graded.duplicate : is_near && terms.acceptance.unverified;
        result = Py_BuildValue("NNNN", matches_of(&work, &terms, is_graded),
                               PyBool_FromLong(accepted), PyBool_FromLong(work.graded.cut_short),
                               PyBool_FromLong(lk_lookup_is_full(lookup)));
    } else if (PyErr_Occurred() == NULL) {
        result = Py_BuildValue("");
    }
    release(&work);
    return result;
}

static PyObject *search(PyObject *Py_UNUSED(module), PyObject *arguments) {
    held_index *index = NULL;
    const char *hashes = NULL;
    Py_ssize_t size = 0;
    PyObject *pictures = NULL;
    unsigned long long limit = 0;
    lk_score_request request = {0};
    batch queries = {0};
    if (!PyArg_ParseTuple(arguments, "O&y#O!(KIIIppp)", to_index, &index, &hashes, &size,
                          &PyTuple_Type, &pictures, &limit, &queries.radius,
                          &queries.terms.threshold, &request.accept, &queries.compatible,
                          &queries.approximate, &queries.exhaustive)) {
        return NULL;
    }
    queries.algorithm = index->algorithm;
    queries.evidence = index->evidence;
    queries.count = (size_t)size / lk_signature_bytes(index->algorithm);
    if (queries.count < 1 || queries.count > LK_MAX_BATCH || limit < 1) {
        return PyErr_Format(PyExc_ValueError, "a search takes 1 to %d hashes", LK_MAX_BATCH);
    }
    queries.view = lk_view_retain(index->view);
    uint64_t held = lk_view_count(queries.view);
    queries.terms.top_k = queries.limit = limit <= held ? limit : held + 1;
    queries.terms.acceptance = lk_acceptance_of(&request, 0, index->algorithm);

    PyThreadState *thread = PyEval_SaveThread();
    void *space = look_up(&queries, (const uint8_t *)hashes);
    PyEval_RestoreThread(thread);

    PyObject *answers = space != NULL ? PyList_New(0) : PyErr_NoMemory();
    for (Py_ssize_t i = 0; answers != NULL && (size_t)i < queries.count; i++) {
        PyObject *query = i < PyTuple_Size(pictures) ? PyTuple_GetItem(pictures, i) : Py_None;
        if (!lk_python_append(answers, answer(&queries, &queries.lookups[i], query))) {
            Py_CLEAR(answers);
        }
    }
    free(space);
    lk_view_release(queries.view);
    return answers;
}

bool lk_python_add_index(PyObject *module) {
    static PyMethodDef functions[] = {{"index_create", create, METH_O, NULL},
                                      {"index_add", add, METH_VARARGS, NULL},
                                      {"index_remove", remove_id, METH_VARARGS, NULL},
                                      {"index_positions", positions, METH_O, NULL},
                                      {"index_items", items, METH_O, NULL},
                                      {"check_evidence", check_evidence, METH_O, NULL},
                                      {"index_search", search, METH_VARARGS, NULL},
                                      {0}};
    return PyModule_AddFunctions(module, functions) == 0 &&
           PyModule_AddIntConstant(module, "MAX_BATCH", LK_MAX_BATCH) == 0;
}
