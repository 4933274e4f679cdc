"""Exit, garbage collection, fork and Ctrl-C: none may crash, hang or print noise."""

import pytest
from support.scripts import run_quietly

START = """
    import asyncio, gc, os, signal, sys, threading, time, warnings
    import numpy as np
    import gpuiso
    from gpuiso.testing import Emulator
    from support.kernels import PROBES

    signal.signal(signal.SIGINT, signal.default_int_handler)
    runtime = gpuiso.Runtime()
    tenant = runtime.create_tenant("a", **OPTIONS)
    module = tenant.load_module(PROBES)
    x = tenant.zeros((), "u4")
    bound = module.kernel("increment").configure(1, 1).bind(x)

    def forever(call):
        def loop():
            while True:
                call()
        threading.Thread(target=loop, daemon=True).start()
"""


def run(script, **options):
    return run_quietly(f"OPTIONS = {options!r}", START, script)


@pytest.mark.parametrize("level", ["shared", "stream_isolated", "context_isolated"])
def test_exit_with_live_objects_queued_work_and_daemon_threads(level):
    script = """
        with tenant.capture() as graph:
            bound()
        kept = [tenant.pinned(1, "u1"), tenant.create_stream(), tenant.stream.record(), graph]
        kept += [kept, runtime.create_tenant("b").alloc(1).__dlpack__(), tenant.capture()]
        module.kernel("spin").launch(20_000, grid=1, block=1, stream=kept[1])
        for call in (bound, x.to_numpy, tenant.synchronize, lambda: tenant.alloc(1)):
            forever(call)
        forever(lambda: asyncio.run(kept[1].synchronize_async()))
        time.sleep(0.05)
        kept[-1].__enter__()
        print("end")
    """
    assert run(script, isolation=level) == "end\n"


@pytest.mark.emulator
def test_a_finalizer_at_exit_waits_for_no_daemon_thread():
    script = """
        class Service:
            def __init__(self):
                self.closers = [tenant.close, runtime.close, sandbox.close]

            def __del__(self, write=os.write):
                for close in self.closers:
                    close()
                write(1, b"closed")

        sandbox, emulator = gpuiso.Sandbox(), Emulator.shared()
        emulator.hold(tenant.stream)
        threading.Thread(target=tenant.synchronize, daemon=True).start()
        while emulator.calls("cuEventQuery") < 50:
            time.sleep(0.001)
        service = Service()
    """
    assert run(script) == "closed"


def test_exit_with_a_busy_sandbox():
    script = """
        import operator
        sandbox = gpuiso.Sandbox()
        sandbox.submit(operator.methodcaller("load_module", PROBES))
        print("end")
    """
    assert run(script) == "end\n"


@pytest.mark.emulator
def test_cycles_are_collected_on_another_thread_and_during_a_capture():
    script = """
        forever(gc.collect)
        for n in range(30):
            other = gpuiso.Runtime().create_tenant("b", isolation=list(gpuiso.IsolationKind)[n % 3])
            cycle = [other.zeros(1, "u1"), other.load_module(PROBES), tenant.zeros(1, "u1")]
            cycle += [cycle, tenant.create_stream(), tenant.pinned(1, "u1"), cycle[2].__dlpack__()]
            with tenant.capture() as graph:
                del other, cycle
                gc.collect()
                bound()
            graph.launch()
        print(x.to_numpy())
        runtime.close()
        while Emulator.shared().live_handles():
            time.sleep(0.01)
        Emulator.shared().assert_clean()
    """
    assert run(script) == "30\n"


def test_a_forked_child_gets_a_clear_error_and_finalizes_nothing():
    script = """
        warnings.simplefilter("ignore", DeprecationWarning)
        sandbox = gpuiso.Sandbox()
        bound()
        if (child := os.fork()) == 0:
            for call in (bound, x.to_numpy, gpuiso.Runtime, lambda: tenant.alloc(1),
                         lambda: sandbox.run(repr)):
                try:
                    call()
                except gpuiso.UnsupportedError as error:
                    print("fork" in str(error))
            runtime.close()
            sandbox.close()
            del x, bound, tenant, module, runtime, sandbox
            gc.collect()
            sys.exit()
        print(os.waitpid(child, 0)[1], x.to_numpy(), sandbox.run(bool))
    """
    assert run(script) == "True\n" * 5 + "0 1 True\n"


def test_a_pinned_array_stays_with_the_gpu_across_a_fork():
    script = """
        warnings.simplefilter("ignore", DeprecationWarning)
        host = tenant.pinned((), "u4")
        host[()] = 1
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            os.read(reading, 1)  # While it lives, a write would copy a private page.
            os._exit(0)
        host[()] = 2
        x.copy_from(host, blocking=False)
        print(x.to_numpy(), Emulator.shared().undefined_behaviour())
        os.write(writing, b"!")
        os.waitpid(child, 0)
    """
    assert run(script) == "2 []\n"


INTERRUPTED = """
    def interrupt(call):
        # From the kernel, so that it arrives even if the call never gives up the GIL.
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        try:
            call()
        except KeyboardInterrupt:
            print("interrupted")
"""


@pytest.mark.emulator
def test_ctrl_c_ends_each_wait_and_copy_and_leaves_all_usable():
    script = """
        big = tenant.alloc("1MiB")
        with Emulator.shared().hold(tenant.stream):
            bound()
            event = tenant.stream.record()
            for call in (tenant.synchronize, tenant.stream.synchronize, event.synchronize, bound,
                         x.to_numpy, lambda: big.copy_from(bytes(1 << 20)),
                         lambda: tenant.to_device(np.ones(1 << 20))):
                interrupt(call)
        print(x.to_numpy(), tenant.stats().buffers)
        with Emulator.shared().hold(tenant.stream):
            interrupt(runtime.close)
        runtime.close()
        Emulator.shared().assert_clean()
    """
    output = run_quietly("OPTIONS = {'max_in_flight': 1}", START, INTERRUPTED, script)
    assert output == "interrupted\n" * 7 + "1 2\ninterrupted\n"


@pytest.mark.parametrize("hold_gil", [False, True])
def test_ctrl_c_ends_a_billion_launches(hold_gil):
    script = f"""
        bound = module.kernel("increment").configure(1, 1, hold_gil={hold_gil}).bind(x)
        interrupt(lambda: bound.repeat(10**9))
        print(x.to_numpy() == tenant.stats().launches > 0)
    """
    assert run_quietly("OPTIONS = {}", START, INTERRUPTED, script) == "interrupted\nTrue\n"


@pytest.mark.emulator
def test_ctrl_c_ends_a_repeat_on_a_stream_that_is_already_busy():
    script = """
        with Emulator.shared().hold(tenant.stream):
            bound.repeat(600)
            interrupt(lambda: bound.repeat(10**9))
        print(x.to_numpy() == tenant.stats().launches)
    """
    assert run_quietly("OPTIONS = {}", START, INTERRUPTED, script) == "interrupted\nTrue\n"


@pytest.mark.emulator
@pytest.mark.parametrize("call", ["tenant.synchronize()", "bound.repeat(10**9)"])
def test_a_signal_handler_may_close_the_runtime(call):
    script = f"""
        hold = Emulator.shared().hold(tenant.stream)
        signal.signal(signal.SIGALRM, lambda *_: (hold.release(), runtime.close()))
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        try:
            {call}
        except gpuiso.ClosedError:
            pass
        print(Emulator.shared().live_handles())
    """
    assert run(script) == "[]\n"
