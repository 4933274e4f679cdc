"""Kernels that only take time, for tests in simulated time."""

from functools import partial

SMS = 132
BUSY = ".version 8.0\n.target sm_75\n.address_size 64\n.entry busy(.param .u64 ns) { ret; }"


def busy(clock, tenant, seconds, blocks=SMS, **options):
    """Give a bound launch, each of whose blocks takes this long."""
    clock.declare("busy", 1e-9, times_argument=0, execute=False)
    kernel = tenant.load_kernel(BUSY, "busy")
    return kernel.configure(blocks, 1, **options).bind(round(1e9 * seconds))


def until_time(clock, end, *steps):
    """Give a function that repeats the steps."""

    def loop():
        while clock.now < end:
            for step in steps:
                step()

    return loop


def shares_of(clock, readings, seconds, *steps_of_each, warm_up=0.03):
    """Run each list of steps on a thread. Give the percentages by which the readings grew."""

    def watch():
        clock.sleep(warm_up)
        before = [read() for read in readings]
        clock.sleep(seconds)
        growth = [read() - start for read, start in zip(readings, before, strict=True)]
        return [100 * each / sum(growth) for each in growth]

    end = clock.now + warm_up + seconds
    return clock.run(watch, *[until_time(clock, end, *steps) for steps in steps_of_each])[0]


def bills(*tenants):
    return [lambda tenant=tenant: tenant.stats().gpu_seconds for tenant in tenants]


def sm_times(clock, *tenants):
    return [partial(clock.sm_seconds, tenant.stream) for tenant in tenants]
