/* Modules, and libraries, which load a module into each context that uses them. */
#include "launch.h"

static Kind module_kind(const Module *module) {
    return module->source ? KIND_LIBRARY : KIND_MODULE;
}

static Kind function_kind(const Module *module) {
    return module->source ? KIND_KERNEL : KIND_FUNCTION;
}

/* Queued kernels keep their module's code, so unloading early cannot crash the host. */
void module_release(Module *module) {
    if (--module->refs > 0)
        return;
    ptx_module_free(module->ptx);
    free(module->variables);
    free(module->functions);
    free(module->source);
    free(module);
}

static void free_variables(Module *module) {
    for (size_t i = 0; i < ptx_variable_count(module->ptx); i++)
        if (module->variables[i].size > 0 && region_at(module->variables[i].base))
            region_remove(module->variables[i].base);
}

static CUresult place_variables(Module *module) {
    for (size_t i = 0; i < ptx_variable_count(module->ptx); i++) {
        const PtxVariable *variable = ptx_variable_at(module->ptx, i);
        uint64_t base;
        TRY(region_allocate(REGION_VARIABLE, module->space, variable->size, variable->align,
                            &base));
        module->variables[i] =
            (PtxRange){base, variable->size, arena_access(base, variable->size, false)};
    }
    ptx_module_bind(module->ptx, module->variables);
    return CUDA_SUCCESS;
}

static void open_handles(Module *module) {
    size_t count = ptx_kernel_count(module->ptx);
    module->handle = handle_open(module_kind(module), module);
    module->functions = allocate(count * sizeof(Function));
    for (size_t i = 0; i < count; i++) {
        module->functions[i] = (Function){
            .handle = handle_open(function_kind(module), &module->functions[i]),
            .module = module,
            .code = ptx_kernel_at(module->ptx, i),
            .loaded = driver.eager_loading || module->source,
        };
    }
}

/* With no space, this loads a library. */
static CUresult load(const void *image, const Space *space, Module **loaded,
                     char log[PTX_LOG_SIZE]) {
    Module parsed = {.refs = 1, .space = space ? *space : (Space){0}};
    TRY(image_parse(image, &parsed.ptx, space ? NULL : &parsed.source, log));
    Module *module = memcpy(allocate(sizeof parsed), &parsed, sizeof parsed);
    module->variables = allocate(ptx_variable_count(module->ptx) * sizeof(PtxRange));
    CUresult result = space ? place_variables(module) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS) {
        free_variables(module);
        module_release(module);
        return result;
    }
    open_handles(module);
    *loaded = module;
    return CUDA_SUCCESS;
}

static void close_handles(Module *module) {
    for (size_t i = ptx_kernel_count(module->ptx); i-- > 0;)
        handle_close(function_kind(module), module->functions[i].handle);
    handle_close(module_kind(module), module->handle);
    module->handle = NULL;
}

static bool is_needed(const Module *module) {
    for (size_t i = 0; i < ptx_variable_count(module->ptx); i++)
        if (work_needs_memory(module->variables[i].base, module->variables[i].size))
            return true;
    return work_needs_module(module);
}

/* Sleeps. */
static void unload(Module *module) {
    if (is_needed(module))
        undefined_behaviour("queued work still needs module %p", module->handle);
    close_handles(module);
    stall_on(module->space);
    output_flush_printf(module->space);
    /* If the context went during the stall, so did the variables. */
    if (space_owner(module->space))
        free_variables(module);
    module_release(module);
}

void modules_leave_space(Space space) {
    FOR_EACH_HANDLE(KIND_MODULE, handle) {
        Module *module = handle_peek(KIND_MODULE, handle);
        if (module->space.id == space.id) {
            close_handles(module);
            module_release(module);
        }
    }
}

static Function *function_named(Module *module, const char *name) {
    for (size_t i = 0; i < ptx_kernel_count(module->ptx); i++)
        if (strcmp(module->functions[i].code->name, name) == 0)
            return &module->functions[i];
    return NULL;
}

/* ---- JIT options ---- */

typedef struct {
    unsigned count;
    CUjit_option *options;
    void **values;
} JitOptions;

static void **option_value(JitOptions jit, CUjit_option option) {
    for (unsigned i = 0; i < jit.count; i++)
        if (jit.options[i] == option)
            return &jit.values[i];
    return NULL;
}

/* The size goes in as the buffer's, and comes out as the text's. */
static void write_log(JitOptions jit, CUjit_option buffer_option, CUjit_option size_option,
                      const char *text) {
    void **buffer = option_value(jit, buffer_option), **size = option_value(jit, size_option);
    unsigned capacity = size ? (unsigned)(uintptr_t)*size : 0;
    if (!buffer || !*buffer || capacity == 0)
        return;
    snprintf(*buffer, capacity, "%s", text);
    *size = (void *)strlen(*buffer);
}

static CUresult load_with_options(void **handle, const void *image, const Space *space,
                                  JitOptions jit) {
    REQUIRE(handle && image && (jit.count == 0 || (jit.options && jit.values)), INVALID_VALUE);
    char log[PTX_LOG_SIZE] = "";
    Module *module = NULL;
    CUresult result = load(image, space, &module, log);
    write_log(jit, CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, "");
    write_log(jit, CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, log);
    if (module)
        memcpy(handle, &module->handle, sizeof *handle);
    else if (settings.verbose && log[0])
        fprintf(stderr, "gpuiso emulator: cannot load a module: %s\n", log);
    return result;
}

static CUresult load_file(void **handle, const char *path, const Space *space, JitOptions jit) {
    char *image;
    TRY(image_read(path, &image));
    CUresult result = load_with_options(handle, image, space, jit);
    free(image);
    return result;
}

/* ---- Modules ---- */

static CUresult module_get(CUmodule handle, Module **module) {
    *module = handle_use(KIND_MODULE, handle);
    REQUIRE(*module && (*module)->space.id == context_current()->space.id, INVALID_HANDLE);
    return CUDA_SUCCESS;
}

/* Sleeps, and leaves the current context live. */
static CUresult begin_load(void) {
    Space space = context_current()->space;
    TRY(queue_stall_load(space));
    output_flush_printf(space);
    return context_get(NULL, &(Context *){NULL});
}

CUresult cuModuleLoad(CUmodule *handle, const char *path) {
    ENTER(cuModuleLoad);
    TRY(begin_load());
    return load_file((void **)handle, path, &context_current()->space, (JitOptions){0});
}

CUresult cuModuleLoadData(CUmodule *handle, const void *image) {
    ENTER(cuModuleLoadData);
    TRY(begin_load());
    return load_with_options((void **)handle, image, &context_current()->space, (JitOptions){0});
}

CUresult cuModuleLoadDataEx(CUmodule *handle, const void *image, unsigned count,
                            CUjit_option *options, void **values) {
    ENTER(cuModuleLoadDataEx);
    TRY(begin_load());
    return load_with_options((void **)handle, image, &context_current()->space,
                             (JitOptions){count, options, values});
}

CUresult cuModuleUnload(CUmodule handle) {
    ENTER(cuModuleUnload);
    Module *module;
    TRY(module_get(handle, &module));
    REQUIRE(!module->library, NOT_PERMITTED);
    unload(module);
    return driver.fault;
}

CUresult cuModuleGetFunction(CUfunction *handle, CUmodule module_handle, const char *name) {
    ENTER(cuModuleGetFunction);
    Module *module;
    TRY(module_get(module_handle, &module));
    REQUIRE(handle && name, INVALID_VALUE);
    Function *function = function_named(module, name);
    REQUIRE(function, NOT_FOUND);
    *handle = function->handle;
    return function_load(*handle);
}

CUresult cuModuleGetGlobal_v2(CUdeviceptr *address, size_t *size, CUmodule handle,
                              const char *name) {
    ENTER(cuModuleGetGlobal_v2);
    Module *module;
    TRY(module_get(handle, &module));
    REQUIRE(name && (address || size), INVALID_VALUE);
    for (size_t i = 0; i < ptx_variable_count(module->ptx); i++) {
        if (strcmp(ptx_variable_at(module->ptx, i)->name, name) != 0)
            continue;
        if (address)
            *address = module->variables[i].base;
        if (size)
            *size = module->variables[i].size;
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleGetFunctionCount(unsigned *count, CUmodule handle) {
    ENTER(cuModuleGetFunctionCount);
    Module *module;
    TRY(module_get(handle, &module));
    REQUIRE(count, INVALID_VALUE);
    *count = (unsigned)ptx_kernel_count(module->ptx);
    return CUDA_SUCCESS;
}

CUresult cuModuleEnumerateFunctions(CUfunction *handles, unsigned count, CUmodule handle) {
    ENTER(cuModuleEnumerateFunctions);
    Module *module;
    TRY(module_get(handle, &module));
    REQUIRE(handles, INVALID_VALUE);
    for (size_t i = 0; i < smaller(count, ptx_kernel_count(module->ptx)); i++)
        handles[i] = module->functions[i].handle;
    return CUDA_SUCCESS;
}

/* ---- Libraries ---- */

/* In the given space, or with NULL in any. */
static Module *find_instance(const Module *library, const Space *space) {
    FOR_EACH_HANDLE(KIND_MODULE, handle) {
        Module *module = handle_peek(KIND_MODULE, handle);
        if (module->library == library && (!space || module->space.id == space->id))
            return module;
    }
    return NULL;
}

CUresult kernel_instance(const Function *kernel, Space space, Function **function) {
    Module *library = kernel->module, *instance = find_instance(library, &space);
    if (!instance) {
        char log[PTX_LOG_SIZE];
        TRY(load(library->source, &space, &instance, log));
        instance->library = library;
    }
    *function = &instance->functions[kernel - library->functions];
    (*function)->origin = kernel;
    return CUDA_SUCCESS;
}

CUresult cuLibraryLoadData(CUlibrary *handle, const void *image, CUjit_option *options,
                           void **values, unsigned count, CUlibraryOption *hints,
                           void **hint_values, unsigned hint_count) {
    ENTER(cuLibraryLoadData);
    REQUIRE(hint_count == 0 || (hints && hint_values), INVALID_VALUE);
    return load_with_options((void **)handle, image, NULL, (JitOptions){count, options, values});
}

CUresult cuLibraryLoadFromFile(CUlibrary *handle, const char *path, CUjit_option *options,
                               void **values, unsigned count, CUlibraryOption *hints,
                               void **hint_values, unsigned hint_count) {
    ENTER(cuLibraryLoadFromFile);
    REQUIRE(hint_count == 0 || (hints && hint_values), INVALID_VALUE);
    return load_file((void **)handle, path, NULL, (JitOptions){count, options, values});
}

CUresult cuLibraryUnload(CUlibrary handle) {
    ENTER(cuLibraryUnload);
    Module *library = handle_use(KIND_LIBRARY, handle);
    REQUIRE(library, INVALID_VALUE);
    close_handles(library);
    for (Module *instance; (instance = find_instance(library, NULL)) != NULL;)
        unload(instance);
    module_release(library);
    return driver.fault;
}

CUresult cuLibraryGetKernel(CUkernel *handle, CUlibrary library_handle, const char *name) {
    ENTER(cuLibraryGetKernel);
    Module *library = handle_use(KIND_LIBRARY, library_handle);
    REQUIRE(library, INVALID_HANDLE);
    REQUIRE(handle && name, INVALID_VALUE);
    const Function *kernel = function_named(library, name);
    REQUIRE(kernel, NOT_FOUND);
    *handle = kernel->handle;
    return CUDA_SUCCESS;
}

CUresult cuKernelGetFunction(CUfunction *handle, CUkernel kernel_handle) {
    ENTER(cuKernelGetFunction);
    const Function *kernel = handle_use(KIND_KERNEL, kernel_handle);
    REQUIRE(kernel, INVALID_HANDLE);
    REQUIRE(handle, INVALID_VALUE);
    Function *function;
    TRY(kernel_instance(kernel, context_current()->space, &function));
    *handle = function->handle;
    return function_load(*handle);
}
