# Cython's view of binding/cpython.h.

from cpython.object cimport PyObject, PyTypeObject


cdef extern from "binding/cpython.h":
    ctypedef struct PyMethodDef:
        pass

    size_t PyVectorcall_NARGS(size_t count_and_flag)
    void gi_enable_vectorcall(object instance, void* field)
    int gi_add_fastcall_method(
        PyTypeObject* cls, PyMethodDef* definition, const char* name, void* function,
        const char* doc) except -1
    int gi_forbid_new(object cls, str origin) except -1
    bint gi_small_int(PyObject* number, long long* value)
    void gi_allow_try_retain(PyObject* instance)
    bint gi_try_retain(void* instance)
    bint gi_interpreter_is_running() nogil
    Py_ssize_t reference_count "Py_REFCNT"(PyObject* instance)
    bint is_exact_tuple "PyTuple_CheckExact"(PyObject* candidate)
    PyObject** tuple_items "PySequence_Fast_ITEMS"(object items)
