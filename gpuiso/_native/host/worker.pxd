cpdef int defer(step, double delay) except -1
