// NVRTC itself has va_list, va_start, va_arg, va_copy and va_end.
