"""gpuiso.ray.tenant(), on emulated GPUs of 8 GiB."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import ray

import gpuiso
from gpuiso import QuotaExceededError, UnsupportedError

MIB = 1 << 20


@ray.remote
class Actor:
    def call(self, function):
        return function()


def in_an_actor(function, variables=None, **options):
    actor = Actor.options(runtime_env={"env_vars": variables or {}}, **options).remote()
    try:
        return ray.get(actor.call.remote(function))
    finally:
        ray.kill(actor)


def test_an_actor_has_one_tenant_which_is_held_to_its_share(cluster):
    def use():
        tenant = gpuiso.ray.tenant(fenced=True)
        with ThreadPoolExecutor() as threads:
            assert threads.submit(gpuiso.ray.tenant).result() is tenant
        assert gpuiso.ray.tenant(fenced=True) is tenant and tenant.fenced
        with pytest.raises(ValueError, match="already has its tenant"):
            gpuiso.ray.tenant(fenced=False)
        with pytest.raises(QuotaExceededError):
            tenant.alloc(tenant.memory_limit + 1)
        assert tenant.to_device([3, 4]).to_numpy().tolist() == [3, 4]
        tenant.close()
        with pytest.raises(QuotaExceededError, match=r"num_gpus=0\.33 or more"):
            gpuiso.ray.tenant(memory_limit="2GiB")
        with pytest.raises(TypeError, match="Ray chooses the GPU"):
            gpuiso.ray.tenant(device=1)
        smaller = gpuiso.ray.tenant(name="small", memory_limit="1MiB")
        return tenant.memory_limit, smaller.name, smaller.memory_limit

    assert in_an_actor(use, num_gpus=0.25) == ((2048 - 640) * MIB, "small", MIB)


@pytest.mark.parametrize(
    ("num_gpus", "error", "advice"),
    [
        (0, UnsupportedError, r"no share of a GPU.*num_gpus=0\.25"),
        (2, UnsupportedError, r"2 GPUs.*num_gpus=0\.25"),
        (0.05, QuotaExceededError, r"640 MiB for the context.*num_gpus=0\.08 or more"),
    ],
)
def test_without_a_usable_share_it_says_what_to_ask_for(cluster, num_gpus, error, advice):
    with pytest.raises(error, match=advice):
        in_an_actor(lambda: gpuiso.ray.tenant(), num_gpus=num_gpus)


def test_a_task_never_gets_the_limit_of_an_earlier_one_in_its_process(cluster):
    @ray.remote(max_calls=0)
    def limit():
        return gpuiso.ray.tenant().memory_limit // MIB + 640

    shares = [1, 0.25, 1, 0.25]
    limits = [ray.get(limit.options(num_gpus=share).remote()) for share in shares]
    assert limits == [8192 * share for share in shares]


def test_outside_an_actor_it_raises(cluster):
    with pytest.raises(UnsupportedError, match="only inside a Ray actor"):
        gpuiso.ray.tenant()


def test_it_takes_rays_gpu_even_if_the_others_are_visible(cluster):
    def devices():
        assert "CUDA_VISIBLE_DEVICES" not in os.environ
        return gpuiso.ray.tenant().alloc(1).__dlpack_device__()[1], ray.get_gpu_ids()[0]

    variables = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1", "GPUISO_EMULATOR_DEVICES": "2"}
    options = {"num_gpus": 1, "num_cpus": 0, "runtime_env": {"env_vars": variables}}
    actors = [Actor.options(**options).remote() for _ in range(3)]
    found = ray.get([actor.call.remote(devices) for actor in actors])
    assert sorted(found) == [(0, 0), (0, 0), (1, 1)]


def test_a_driver_that_has_not_heeded_rays_choice_is_refused(cluster):
    with pytest.raises(UnsupportedError, match="driver sees 2 device"):
        in_an_actor(lambda: gpuiso.ray.tenant(), {"GPUISO_EMULATOR_DEVICES": "2"}, num_gpus=1)
