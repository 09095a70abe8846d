#include "extension.h"

#include <lookalike/engine.h>

PyObject *lk_python_raise(const lk_status *status) {
    PyObject *native = PyImport_ImportModule("lookalike._native");
    if (native != NULL) {
        Py_XDECREF(PyObject_CallMethod(native, "fail", "iss", (int)status->code, status->reason,
                                       status->message));
        Py_DECREF(native);
    }
    return NULL;
}

int lk_python_to_algorithm(PyObject *number, void *algorithm) {
    unsigned long id = PyLong_AsUnsignedLong(number);
    if (PyErr_Occurred()) {
        return 0;
    }
    lk_status status;
    const lk_algorithm *found = lk_algorithm_find((uint32_t)id, &status);
    if (found == NULL) {
        lk_python_raise(&status);
    }
    *(const lk_algorithm **)algorithm = found;
    return found != NULL;
}

bool lk_python_append(PyObject *list, PyObject *item) {
    bool appended = item != NULL && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return appended;
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *number) {
    const lk_algorithm *algorithm = NULL;
    if (!lk_python_to_algorithm(number, &algorithm)) {
        return NULL;
    }
    return Py_BuildValue("nI", (Py_ssize_t)lk_signature_bytes(algorithm),
                         algorithm->default_threshold);
}

static PyObject *usable_cpus(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromSize_t(lk_usable_cpus());
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void) {
    static PyMethodDef functions[] = {
        {"describe", describe, METH_O, NULL}, {"usable_cpus", usable_cpus, METH_NOARGS, NULL}, {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "lookalike._core",
                                     .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (module != NULL && (!lk_python_add_hashing(module) || !lk_python_add_index(module) ||
                           !lk_python_add_dedupe(module) || !lk_python_add_join(module) ||
                           !lk_python_add_verify(module) ||
                           PyModule_AddStringConstant(module, "VERSION", LOOKALIKE_VERSION) != 0 ||
                           PyModule_AddIntConstant(module, "MAX_ID_BYTES", LK_MAX_ID_BYTES) != 0 ||
                           PyModule_AddIntConstant(module, "MAX_SIDE", LK_MAX_IMAGE_SIDE) != 0)) {
        Py_CLEAR(module);
    }
    return module;
}
