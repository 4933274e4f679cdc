/* Drives the emulator from many threads at once, for the sanitizers. From the repository's root:
 *
 *   cc -std=gnu11 -O1 -g -fsanitize=thread -Icsrc/emulator tests/native/emulator_stress.c \
 *      $(find csrc/emulator -name '*.c') -pthread -lm -o emulator_stress && ./emulator_stress
 */
#include <unistd.h>

#include "driver/controls.h"
#include "driver/driver.h"

enum { THREADS = 6, ROUNDS = 60, WORDS = 256, LAUNCHES = 12, COUNTED_LAUNCHES = 20000 };

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "line %d: %s\n", __LINE__, #condition);                                \
            abort();                                                                               \
        }                                                                                          \
    } while (0)
#define CHECK(call) EXPECT((call) == CUDA_SUCCESS)

static const char source[] = ".version 8.0\n.target sm_90\n.address_size 64\n"
                             ".visible .entry increment(.param .u64 words) {\n"
                             "  .reg .b32 %r; .reg .b64 %base, %at;\n"
                             "  ld.param.u64 %base, [words];\n"
                             "  mov.u32 %r, %tid.x;\n"
                             "  mad.wide.u32 %at, %r, 4, %base;\n"
                             "  griddepcontrol.launch_dependents;\n"
                             "  griddepcontrol.wait;\n"
                             "  ld.global.u32 %r, [%at];\n"
                             "  add.u32 %r, %r, 1;\n"
                             "  st.global.u32 [%at], %r;\n"
                             "  ret;\n"
                             "}\n"
                             ".visible .entry forever() { again: bra again; }\n";

static CUcontext primary;

static CUresult launch(CUfunction function, CUdeviceptr words, CUstream stream) {
    return cuLaunchKernel(function, 1, 1, 1, WORDS, 1, 1, 0, stream, (void *[]){&words}, NULL);
}

/* Which of these overlap depends on how far the worker has got when each is queued. */
static CUresult launch_dependent(CUfunction function, CUdeviceptr words, CUstream stream) {
    CUlaunchAttribute dependent = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
    CUlaunchConfig config = {1, 1, 1, WORDS, 1, 1, 0, stream, &dependent, 1};
    return cuLaunchKernelEx(&config, function, (void *[]){&words}, NULL);
}

static CUmodule load(const char *name, CUfunction *function) {
    CUmodule module;
    CHECK(cuModuleLoadData(&module, source));
    CHECK(cuModuleGetFunction(function, module, name));
    return module;
}

static void expect_report(const char *topic, const char *expected) {
    char *report = gpuisoEmulatorReport(topic);
    bool matches = expected[0] ? strstr(report, expected) != NULL : report[0] == '\0';
    if (!matches)
        fputs(report, stderr);
    EXPECT(matches);
    gpuisoEmulatorFreeReport(report);
}

static void replay_one_launch(CUfunction function, CUdeviceptr words, CUstream stream) {
    CUgraph graph;
    CUgraphExec executable;
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    CHECK(launch(function, words, stream));
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    CHECK(cuGraphDestroy(graph));
    CHECK(cuGraphLaunch(executable, stream));
    CHECK(cuGraphExecDestroy(executable));
}

static void check_last_word(void *words) { EXPECT(((unsigned *)words)[WORDS - 1] > LAUNCHES); }

/* Work passes from one stream to another, so a missing ordering is a race or a wrong result. */
static void compute(unsigned seed) {
    CUfunction increment;
    CUmodule module = load("increment", &increment);
    CUstream first, second;
    CUevent event;
    CUdeviceptr words, copy;
    void *result;
    CHECK(cuStreamCreate(&first, seed % 2));
    CHECK(cuStreamCreate(&second, CU_STREAM_NON_BLOCKING));
    CHECK(cuEventCreate(&event, 0));
    CHECK(cuMemAlloc_v2(&words, 4 * WORDS));
    CHECK(cuMemAllocAsync(&copy, 4 * WORDS, second));
    CHECK(cuMemAllocHost_v2(&result, 4 * WORDS));

    void *gate = gpuisoEmulatorHold(second);
    CHECK(cuMemsetD32_v2(words, seed, WORDS));
    CHECK(cuEventRecord(event, NULL));
    CHECK(cuStreamWaitEvent(first, event, 0));
    for (int i = 0; i < LAUNCHES; i++)
        CHECK((i % 5 ? launch_dependent : launch)(increment, words, first));
    CHECK(cuEventRecord(event, first));
    CHECK(cuStreamDestroy_v2(first));
    CHECK(cuStreamWaitEvent(second, event, 0));
    replay_one_launch(increment, words, second);
    CHECK(cuMemcpyDtoDAsync_v2(copy, words, 4 * WORDS, second));
    CHECK(cuMemcpyDtoHAsync_v2(result, copy, 4 * WORDS, second));
    CHECK(cuMemFreeAsync(copy, second));
    CHECK(cuLaunchHostFunc(second, check_last_word, result));
    CHECK(cuEventRecord(event, second));
    gpuisoEmulatorRelease(gate);
    while (seed % 3 == 0 && cuEventQuery(event) == CUDA_ERROR_NOT_READY)
        sched_yield();
    CHECK(cuStreamSynchronize(second));
    for (int i = 0; i < WORDS; i++)
        EXPECT(((unsigned *)result)[i] == seed + LAUNCHES + 1);

    CHECK(cuMemFreeHost(result));
    CHECK(cuMemFree_v2(words));
    CHECK(cuEventDestroy_v2(event));
    CHECK(cuStreamDestroy_v2(second));
    CHECK(cuModuleUnload(module));
}

static void *behave(void *unused) {
    CHECK(cuCtxSetCurrent(primary));
    for (unsigned round = 0; round < ROUNDS; round++) {
        CUcontext own = NULL;
        if (round % 4 == 3)
            CHECK(cuCtxCreate_v2(&own, 0, 0));
        gpuisoEmulatorSet("STALL_FREES", round % 5 == 0 ? "1" : "0");
        compute(round);
        if (own)
            CHECK(cuCtxDestroy_v2(own));
    }
    return unused;
}

static void *destroy_busy_contexts(void *unused) {
    for (int round = 0; round < ROUNDS / 4; round++) {
        CUcontext context;
        CUfunction forever;
        CHECK(cuCtxCreate_v2(&context, 0, 0));
        load("forever", &forever);
        CHECK(launch(forever, 0, NULL));
        CHECK(launch_dependent(forever, 0, NULL));
        CHECK(launch(forever, 0, CU_STREAM_PER_THREAD));
        sched_yield();
        CHECK(cuCtxDestroy_v2(context));
    }
    return unused;
}

static void *count(void *unused) {
    for (int i = 0; i < COUNTED_LAUNCHES; i++) {
        CUcontext current;
        CHECK(cuCtxGetCurrent(&current));
        CHECK(launch(NULL, 0, NULL));
        if (i % 5000 == 0)
            gpuisoEmulatorFreeReport(gpuisoEmulatorReport("calls"));
    }
    return unused;
}

static CUfunction endless, faulting;
static atomic_int arrivals;

/* The last thread to arrive faults the device, which must wake all the others. */
static void *meet_fault(void *unused) {
    CUstream stream;
    CHECK(cuCtxSetCurrent(primary));
    CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CHECK(launch(endless, 0, stream));
    if (++arrivals == THREADS)
        launch(faulting, 0, NULL);
    EXPECT(cuStreamSynchronize(stream) == CUDA_ERROR_ILLEGAL_ADDRESS);
    return unused;
}

static void on_all_threads(void *(*function)(void *)) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        EXPECT(pthread_create(&threads[i], NULL, function, NULL) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

int main(void) {
    alarm(240);
    EXPECT(gpuisoEmulatorSet("QUEUE_DEPTH", "8") == NULL);
    EXPECT(gpuisoEmulatorSet("MEMORY", "64MiB") == NULL);
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&primary, 0));

    on_all_threads(behave);
    expect_report("log", "");

    gpuisoEmulatorSet("STALL_FREES", "0");
    on_all_threads(destroy_busy_contexts);
    expect_report("log", "still has work queued");
    expect_report("handles", "");

    gpuisoEmulatorResetCalls();
    EXPECT(gpuisoEmulatorCountLaunchesOnly(true));
    on_all_threads(count);
    gpuisoEmulatorCountLaunchesOnly(false);
    char expected[64];
    snprintf(expected, sizeof expected, "cuLaunchKernel %d\n", THREADS * COUNTED_LAUNCHES);
    expect_report("calls", expected);

    CHECK(cuCtxSetCurrent(primary));
    load("forever", &endless);
    load("increment", &faulting);
    on_all_threads(meet_fault);
    puts("emulator_stress: passed");
    return 0;
}
