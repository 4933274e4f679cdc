"""A GPU service on asyncio. Each client is a fenced, weighted tenant, and all read one model.

Clients hold only integers. One of them misbehaves, and is evicted.
"""

import asyncio
import contextlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from gpuiso import Buffer, GpuIsoError, Priority, Runtime

KERNELS = Path(__file__).with_name("service.ptx")
GPU_SECONDS_EACH = 1.0


class Session:
    """One client's side of the service. Requests and replies are JSON, as on a socket."""

    def __init__(self, runtime: Runtime, model: Buffer, client: str, weight: float) -> None:
        self.tenant = runtime.create_tenant(
            client,
            fenced=True,
            weight=weight,
            max_priority=Priority.NORMAL,
            memory_limit="4MiB",
            pinned_limit="4MiB",
        )
        self.model = runtime.share(model, self.tenant)
        module = self.tenant.load_module(KERNELS)
        self.kernels = {name: module.kernel(name) for name in module.entries}

    async def answer(self, request: str) -> str:
        handlers = {"put": self.put, "run": self.run, "get": self.get, "free": self.free}
        try:
            verb, *args = json.loads(request)
            return json.dumps({"result": await handlers[verb](*args)})
        except (GpuIsoError, LookupError, TypeError, ValueError) as error:
            return json.dumps({"error": f"{type(error).__name__}: {error}"})

    async def put(self, values: list[float]) -> int:
        host = self.tenant.pinned(len(values), np.float32)
        host[:] = values
        buffer = self.tenant.empty(host.shape, host.dtype)
        buffer.copy_from(host, blocking=False)
        return buffer.to_handle()

    async def run(self, name: str, handle: int) -> int:
        kernel, x = self.kernels[name], self.tenant.buffer(handle)
        y = self.tenant.empty(x.shape, x.dtype)
        await self.tenant.ready()  # The launch will then not block the loop for its turn.
        kernel.launch(self.model, x, y, x.size, grid=x.size // 256 + 1, block=256)
        await self.tenant.stream.synchronize_async()  # The fence reports here.
        return y.to_handle()

    async def get(self, handle: int) -> Any:
        buffer = self.tenant.buffer(handle)
        host = self.tenant.pinned(buffer.shape, buffer.dtype)
        buffer.copy_to(host, blocking=False)
        await self.tenant.stream.synchronize_async()
        return host.tolist()

    async def free(self, handle: int) -> None:
        self.tenant.buffer(handle).free()


async def evict_the_overdrawn(runtime: Runtime) -> None:
    """By its bill, since a client's requests are also slow while another's kernel has the turn."""
    while True:
        await asyncio.sleep(0.05)
        for tenant in runtime.tenants():
            if (tenant.stats().gpu_seconds or 0) > GPU_SECONDS_EACH:
                print(f"evicting {tenant.name}, who has used up {GPU_SECONDS_EACH} s")
                with contextlib.suppress(TimeoutError):  # It then finishes in the background.
                    await asyncio.to_thread(tenant.close, timeout=0)


async def ask(session: Session, *request: object) -> Any:
    reply = json.loads(await session.answer(json.dumps(request)))
    return reply.get("error") or reply["result"]


async def good_client(session: Session, values: list[float]) -> int:
    x = await ask(session, "put", values)
    for _ in range(20):
        await ask(session, "free", await ask(session, "run", "predict", x))
    y = await ask(session, "run", "predict", x)
    print(f"{session.tenant.name} gets {await ask(session, 'get', y)}")
    return int(y)


async def bad_client(session: Session) -> None:
    x = await ask(session, "put", [1])
    for deed, kernel in {
        "writes to the model": "overwrite_model",
        "loops for ever": "never_converge",
        "tries again": "predict",
    }.items():
        print(f"{session.tenant.name} {deed}: {await ask(session, 'run', kernel, x)}")


async def main() -> None:
    with Runtime() as runtime:
        model = runtime.create_tenant("model").to_device(np.float32([2, 3, 4]))
        # Loading can stall the driver, so it is kept off the loop.
        alice, bob, mallory = [
            await asyncio.to_thread(Session, runtime, model, client, weight)
            for client, weight in {"alice": 2, "bob": 1, "mallory": 1}.items()
        ]
        warden = asyncio.create_task(evict_the_overdrawn(runtime))
        hers, *_ = await asyncio.gather(
            good_client(alice, [1, 2, 3]), good_client(bob, [10, 20, 30]), bad_client(mallory)
        )
        warden.cancel()
        print(f"bob tries alice's handle: {await ask(bob, 'get', hers)}")
        for session in (alice, bob):
            print(f"{session.tenant.name} is billed {session.tenant.stats().gpu_seconds:.4f} s")


if __name__ == "__main__":
    asyncio.run(main())
