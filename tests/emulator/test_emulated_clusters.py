"""Thread block clusters: their limits, their registers, their barrier and their shared memory."""

import numpy as np
import pytest
from bindings_client import HAZARDS, driver, fails, launch_config

pytestmark = pytest.mark.emulator
with_kernels = pytest.mark.usefixtures("together")

MUST_BE_SET, WIDTH, HEIGHT, DEPTH, NON_PORTABLE, POLICY = range(10, 16)


def exchanged(blocks, size, threads):
    return [[i - i % size + (i + 1) % size, size * threads] for i in range(blocks)]


def pairs(cuda, out, blocks):
    cuda.cuCtxSynchronize()
    return cuda.read(out, 2 * blocks).reshape(-1, 2).tolist()


@pytest.mark.parametrize(
    ("directives", "grid", "cluster"),
    [
        ("", 6, 4),
        ("", (4, 3, 1), (2, 2, 1)),
        ("", 9, 9),
        ("", (4, 4, 1), (4, 4, 1)),
        ("", 4, (2, 0, 1)),
        ("", 4, (65536, 65536, 1)),
        (".reqnctapercluster 2", 4, 4),
        (".reqnctapercluster 2", 3, None),
        (".reqnctapercluster 16", 16, None),
        (".explicitcluster", 4, None),
        (".maxclusterrank 2", 4, 4),
    ],
)
def test_a_cluster_that_does_not_suit_is_refused(cuda, directives, grid, cluster):
    with fails(912):
        attributes = {"cluster": cluster} if cluster else {}
        cuda.launch_ex(cuda.empty_kernel(directives), grid=grid, **attributes)


@pytest.mark.emulator(compute_capability=89)
def test_clusters_need_capability_9(cuda):
    assert cuda.attribute("CLUSTER_LAUNCH") == 0
    with fails(912):
        cuda.launch_ex("count", cluster=1)
    assert cuda.cuOccupancyMaxPotentialClusterSize(cuda.function("count"), launch_config()) == 0


def test_directives_that_ptxas_rejects_fail_the_load(cuda):
    for directives, target in (
        (".reqnctapercluster 2 .maxclusterrank 2", "sm_90"),
        (".reqnctapercluster 2 .blocksareclusters", "sm_90"),
        (".explicitcluster", "sm_80"),
    ):
        with fails(218):
            cuda.empty_kernel(directives, target=target)


def test_function_attributes(cuda):
    assert cuda.attribute("CLUSTER_LAUNCH") == 1
    compiled = cuda.empty_kernel(".explicitcluster .reqnctapercluster 2, 3")
    assert [cuda.get(compiled, each) for each in range(10, 16)] == [1, 2, 3, 1, 0, 0]
    with fails(800):
        cuda.set(compiled, WIDTH, 2)
    free = cuda.empty_kernel()
    for attribute, value in ((MUST_BE_SET, 1), (WIDTH, -1), (NON_PORTABLE, 2), (POLICY, 3)):
        with fails(1):
            cuda.set(free, attribute, value)
    cuda.set(free, WIDTH, 2)
    with fails(912):  # All three, or none.
        cuda.launch(free, grid=(2, 1, 1))
    for attribute in (HEIGHT, DEPTH, NON_PORTABLE, POLICY):
        cuda.set(free, attribute, 1)
    assert [cuda.get(free, each) for each in range(10, 16)] == [0, 2, 1, 1, 1, 1]
    cuda.launch_ex(free, grid=2, policy=2)
    for code, config in ((912, {"grid": 3}), (1, {"policy": 3}), (801, {"sync_policy": 1})):
        with fails(code):
            cuda.launch_ex(free, **config)


def test_a_kernels_attribute_reaches_its_functions(cuda):
    kernel = cuda.cuLibraryGetKernel(
        cuda.cuLibraryLoadData(HAZARDS, [], [], 0, [], [], 0), b"count"
    )
    with fails(912):
        cuda.launch_ex(int(kernel), grid=16, cluster=16)
    cuda.cuKernelSetAttribute(driver.CUfunction_attribute(NON_PORTABLE), 1, kernel, 0)
    cuda.launch_ex(int(kernel), grid=16, cluster=16)
    with fails(912):
        cuda.launch_ex(int(kernel), grid=17, cluster=17)


def test_occupancy_in_clusters(cuda):
    def active(function, size, **config):
        shape = launch_config(grid=16, block=1024, cluster=size, **config)
        return cuda.cuOccupancyMaxActiveClusters(function, shape)

    def largest(function, **config):
        return cuda.cuOccupancyMaxPotentialClusterSize(function, launch_config(**config))

    function, green = cuda.empty_kernel(), cuda.green_stream(8)
    assert largest(function) == 8
    for size in (16, 3, (0, 0, 0)):
        with fails(912):
            active(function, size)
    cuda.set(function, NON_PORTABLE, 1)
    assert [active(function, size) for size in (1, 2, 4, 8, 16)] == [264, 132, 66, 28, 14]
    assert [active(function, size, stream=green) for size in (8, 16)] == [2, 0]
    assert (largest(function), largest(function, stream=green)) == (16, 8)
    with fails(912):
        cuda.launch_ex(function, grid=16, cluster=16, stream=green)
    assert largest(cuda.empty_kernel(".maxclusterrank 4")) == 4
    compiled = cuda.empty_kernel(".reqnctapercluster 2")
    assert (largest(compiled, cluster=8), active(compiled, (0, 0, 0))) == (2, 132)
    with fails(912):
        active(compiled, 4)


@with_kernels
@pytest.mark.parametrize("cluster", [None, (1, 1, 1), (2, 1, 3), (2, 2, 2)])
def test_each_block_knows_its_place(cuda, cluster):
    grid, shape, out = (4, 2, 6), np.array(cluster or (1, 1, 1)), cuda.words(15 * 48)
    cuda.launch_ex("describe", out, grid=grid, **({"cluster": cluster} if cluster else {}))
    cuda.cuCtxSynchronize()
    for facts, at in zip(cuda.read(out, 15 * 48).reshape(-1, 15), np.ndindex(6, 2, 4), strict=True):
        outer, inner = np.divmod(at[::-1], shape)
        rank = np.ravel_multi_index(inner, shape, order="F")
        expected = [*inner, *shape, *outer, *grid // shape, rank, shape.prod(), bool(cluster)]
        assert facts.tolist() == expected


@with_kernels
@pytest.mark.parametrize("size", [1, 3, 16])
def test_blocks_use_each_others_shared_memory(cuda, size):
    function, out = cuda.function("exchange"), cuda.words(96)
    cuda.set(function, NON_PORTABLE, 1)
    cuda.launch_ex(function, out, 1, 1, grid=48, block=70, cluster=size)
    assert pairs(cuda, out, 48) == exchanged(48, size, 70)


@with_kernels
def test_a_plain_launch_gets_the_compiled_cluster(cuda):
    out = cuda.words(16)
    cuda.launch("exchange_in_fours", out, grid=(8, 1, 1), block=(32, 1, 1))
    assert pairs(cuda, out, 8) == exchanged(8, 4, 32)


def test_with_blocksareclusters_the_grid_counts_clusters(cuda):
    body = ".reg .b32 r; .reg .pred p; mov.u32 r, %nctaid.x; setp.ne.u32 p, r, 6; @p trap;"
    function = cuda.empty_kernel(".blocksareclusters .reqntid 1 .reqnctapercluster 2", body)
    cuda.launch_ex(function, grid=3)
    cuda.cuCtxSynchronize()
    cuda.launch_ex(function, grid=6)
    with fails(719):
        cuda.cuCtxSynchronize()


@with_kernels
@pytest.mark.parametrize(("first", "last", "state"), [(0, 1, "not started"), (1, 0, "exited")])
def test_a_block_that_is_not_running_has_no_shared_memory(cuda, first, last, state):
    cuda.launch_ex("exchange", cuda.words(4), first, last, grid=2, block=32, cluster=2)
    with fails(719):
        cuda.cuCtxSynchronize()
    assert state in cuda.emulator.fault()


@with_kernels
def test_a_node_keeps_its_cluster_through_an_update(cuda):
    out, stream = cuda.words(16), cuda.stream()
    executable, (node,) = cuda.capture(
        stream, lambda: cuda.launch_ex("exchange", out, 1, 1, grid=4, stream=stream, cluster=2)
    )
    cuda.replay(executable, stream)
    assert pairs(cuda, out, 4) == exchanged(4, 2, 1)
    with fails(912):
        cuda.update(executable, node, "exchange", out, 1, 1, grid=5)
    with fails(912):
        cuda.update(executable, node, "exchange_in_fours", out, grid=8)
    cuda.update(executable, node, "exchange", out, 1, 1, grid=8, block=3)
    cuda.replay(executable, stream)
    assert pairs(cuda, out, 8) == exchanged(8, 2, 3)


ARRIVE, WAIT = "barrier.cluster.arrive;", "barrier.cluster.wait;"


def run_pair(cuda, code):
    """Run two blocks. `own` and `peer` address `s` in each, and `first` is true in rank 0."""
    body = f"""
        .reg .b32 rank, other, own, peer, r; .reg .b64 a; .reg .pred first, p; .shared .b64 s;
        mov.u32 rank, %cluster_ctarank; xor.b32 other, rank, 1; setp.eq.u32 first, rank, 0;
        mov.u32 own, s; mapa.shared::cluster.u32 peer, own, other; {code}"""
    cuda.launch_ex(cuda.empty_kernel(body=body), grid=2, cluster=2)
    cuda.cuCtxSynchronize()


@pytest.mark.parametrize(
    ("code", "truth"),
    [
        ("getctarank.shared::cluster.u32 r, peer;", "setp.eq.u32 p, r, other;"),
        ("cvta.shared.u64 a, s; getctarank.u64 r, a;", "setp.eq.u32 p, r, rank;"),
        ("mapa.shared::cluster.u32 r, peer, rank;", "setp.eq.u32 p, r, own;"),
        ("cvta.shared.u64 a, s;", "isspacep.shared p, a;"),
        ("cvta.shared.u64 a, s; mapa.u64 a, a, other;", "isspacep.shared p, a; not.pred p, p;"),
        ("cvt.u64.u32 a, peer; cvta.shared::cluster.u64 a, a;", "isspacep.shared::cluster p, a;"),
        (
            f"st.shared::cluster.u32 [peer], rank; fence.acq_rel.cluster; {ARRIVE} {WAIT}",
            "ld.shared.u32 r, [s]; setp.eq.u32 p, r, other;",
        ),
        (
            f"st.shared.u32 [s], 5; {ARRIVE} {WAIT} red.cluster.shared::cluster.add.u32 [peer], 2;",
            f"{ARRIVE} {WAIT} ld.shared::cluster.u32 r, [own]; setp.eq.u32 p, r, 7;",
        ),
        (
            f"mbarrier.init.shared.b64 [s], 1; {ARRIVE} {WAIT}"
            "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [peer];",
            "again: mbarrier.try_wait.parity.shared.b64 p, [s], 0; @!p bra again;",
        ),
        (f"@!first exit; {ARRIVE} {WAIT}", "mov.pred p, first;"),
    ],
)
def test_instructions(cuda, code, truth):
    run_pair(cuda, f"{ARRIVE} {WAIT} {code} {truth} @!p trap;")
    with fails(719):
        run_pair(cuda, f"{ARRIVE} {WAIT} {code} {truth} @p trap;")
    assert "trapped" in cuda.emulator.fault()


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("ld.shared::cta.u32 r, [peer];", 700),
        ("ld.shared::cluster.u32 r, [peer+8];", 700),
        ("mapa.shared::cluster.u32 r, own, 2; ld.shared::cluster.u32 r, [r];", 700),
        ("mapa.shared::cluster.u32 r, own, 256; ld.shared::cluster.u32 r, [r];", 700),
        ("mbarrier.init.shared::cluster.b64 [peer], 1;", 717),
        (ARRIVE + ARRIVE, 715),
        (WAIT, 702),
    ],
)
def test_misuse_faults(cuda, code, status):
    with fails(status):
        run_pair(cuda, f"{ARRIVE} {WAIT} {code}")
