"""A solver's step of 20 Triton and CUDA kernels, replayed by one launch call as its force changes.

It needs Triton. The solver moves driven oscillators by leapfrog, with ten substeps in a step.
"""

import math
from pathlib import Path

import numpy as np
import triton
import triton.language as tl

from gpuiso import Runtime, Tenant, Variable, compare

KERNELS = Path(__file__).with_name("kernels.ptx")
N, BLOCK, DT, STEPS = 256, 128, 0.01, 50


@triton.jit
def axpy(n, alpha, x, y, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(y + i, i < n) + alpha * tl.load(x + i, i < n), i < n)


class Solver:
    def __init__(self, tenant: Tenant, coupling: np.ndarray) -> None:
        self.coupling = tenant.to_device(coupling)
        self.x, self.v = tenant.zeros(N, np.float32), tenant.zeros(N, np.float32)
        self.drift = tenant.load_kernel(KERNELS, "saxpy").configure(N // BLOCK, BLOCK)
        self.kick = tenant.load_triton(axpy).configure(N // BLOCK, BLOCK=BLOCK)

    def step(self, force: float | Variable[float]) -> None:
        self.kick(N, force, self.coupling, self.v)
        self.drift(N, DT, self.v, self.x)
        for _ in range(9):
            self.kick(N, -DT, self.x, self.v)
            self.drift(N, DT, self.v, self.x)


def on_the_host(coupling: np.ndarray, forces: list[float]) -> np.ndarray:
    x, v = np.zeros(N), np.zeros(N)
    for force in forces:
        for substep in range(10):
            v += -DT * x if substep else force * coupling
            x += DT * v
    return x


def main() -> None:
    coupling = np.linspace(0, 1, N, dtype=np.float32)
    forces = [math.sin(step / 10) for step in range(STEPS)]
    with Runtime() as runtime:
        tenant = runtime.create_tenant("solver")
        solver, force = Solver(tenant, coupling), Variable(0.0)
        positions = tenant.pinned(N, np.float32)
        with tenant.capture() as graph:
            solver.step(force)
            solver.x.copy_to(positions, blocking=False)

        for force.value in forces:
            graph.launch()  # It updates one node, and does not wait.
        tenant.synchronize()
        np.testing.assert_allclose(positions, on_the_host(coupling, forces), rtol=1e-3, atol=1e-5)
        print(f"{STEPS} steps, verified\n")

        def plain_step() -> None:
            solver.step(force)
            solver.x.copy_to(positions, blocking=False)

        print(compare({"graph": graph, "launches": plain_step}, tenant=tenant, runs=20))


if __name__ == "__main__":
    main()
