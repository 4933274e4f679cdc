/* The few things that the hot path needs of CPython and Cython cannot express. */
#ifndef GI_CPYTHON_H
#define GI_CPYTHON_H

#include <Python.h>
#include <stdbool.h>

/* Cython routes calls of an extension type through tp_call, which builds a tuple. This makes the
 * interpreter use the function stored in `field`, a member of the sample `instance`. */
static inline void gi_enable_vectorcall(PyObject *instance, void *field) {
    PyTypeObject *type = Py_TYPE(instance);
    type->tp_vectorcall_offset = (char *)field - (char *)instance;
    type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
}

/* Adds a method that reads its arguments, keywords too, where the interpreter left them.
 * `definition` must outlive the type. */
static inline int gi_add_fastcall_method(PyTypeObject *type, PyMethodDef *definition,
                                         const char *name, void *function, const char *doc) {
    *definition = (PyMethodDef){name, (PyCFunction)function, METH_FASTCALL | METH_KEYWORDS, doc};
    PyObject *method = PyDescr_NewMethod(type, definition);
    if (!method) return -1;
    int status = PyDict_SetItemString(type->tp_dict, name, method);
    Py_DECREF(method);
    PyType_Modified(type);
    return status;
}

static inline PyObject *gi_refuse_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)args, (void)keywords;
    PyErr_SetObject(PyExc_TypeError, PyDict_GetItemString(type->tp_dict, "_origin"));
    return NULL;
}

/* Makes `cls()` and `cls.__new__(cls)` raise TypeError(origin), where they would give an object with
 * empty fields. Within the class's own module Cython bypasses the slot, so that can still make one. */
static inline int gi_forbid_new(PyObject *cls, PyObject *origin) {
    PyTypeObject *type = (PyTypeObject *)cls;
    if (PyDict_SetItemString(type->tp_dict, "_origin", origin) < 0) return -1;
    type->tp_new = gi_refuse_new;
    type->tp_vectorcall = NULL;
    PyType_Modified(type);
    return 0;
}

/* Reads an exact int of one digit, as most arguments are, without a call. */
static inline bool gi_small_int(PyObject *object, long long *value) {
    if (!PyLong_CheckExact(object)) return false;
    PyLongObject *number = (PyLongObject *)object;
#if PY_VERSION_HEX >= 0x030C0000
    if (!PyUnstable_Long_IsCompact(number)) return false;
    *value = PyUnstable_Long_CompactValue(number);
#else
    Py_ssize_t sign = Py_SIZE(number);
    if (sign < -1 || sign > 1) return false;
    *value = sign ? sign * (long long)number->ob_digit[0] : 0;
#endif
    return true;
}

/* The registry refers to objects without owning them. gi_try_retain makes such a reference an
 * owned one, unless the object is on its way out. */
#ifdef Py_GIL_DISABLED
#if PY_VERSION_HEX < 0x030E0000
#error "gpuiso needs Python 3.14 or later for a free-threaded build"
#endif
static inline void gi_allow_try_retain(PyObject *object) { PyUnstable_EnableTryIncRef(object); }
static inline bool gi_try_retain(void *object) { return PyUnstable_TryIncRef(object); }
#else
static inline void gi_allow_try_retain(PyObject *object) { (void)object; }
static inline bool gi_try_retain(void *object) {
    if (Py_REFCNT((PyObject *)object) == 0) return false;
    Py_INCREF((PyObject *)object);
    return true;
}
#endif

static inline bool gi_interpreter_is_running(void) {
#if PY_VERSION_HEX >= 0x030D0000
    return Py_IsInitialized() && !Py_IsFinalizing();
#else
    return Py_IsInitialized() && !_Py_IsFinalizing();
#endif
}

#endif
