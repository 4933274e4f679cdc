"""Patterns of allocation that are hard on a quota, and how much of one each gets to use."""

import itertools
import math
import random

from gpuiso import QuotaExceededError

KIB, MIB = 1 << 10, 1 << 20
LIMIT = 64 * MIB


def growing_cache(alloc, rng):
    """Eight buffers are replaced by ever larger ones, each beside a temporary."""
    caches, kept = [alloc(4 * KIB) for _ in range(8)], []
    for size in itertools.count(32 * KIB, 32 * KIB):
        for i in range(len(caches)):
            temporary = alloc(rng.randrange(MIB, 4 * MIB))
            caches[i] = alloc(size)
            del temporary
        kept.append(alloc(KIB))


def mixed_sizes(alloc, rng):
    """Sizes from 256 bytes to 8 MiB, freed at random, under a load that rises to the limit."""
    live, total = [], 0
    for step in range(17_000):
        size = int(math.exp(rng.uniform(math.log(256), math.log(LIMIT / 8)))) // 256 * 256
        while live and total + size > LIMIT * min(1, 0.2 + step / 20_000):
            total -= live.pop(rng.randrange(len(live))).nbytes
        live.append(alloc(size))
        total += size


def small_results(alloc, rng):
    """Each step takes two large temporaries, and keeps 4 KiB."""
    kept = []
    for _ in range(3000):
        temporaries = [alloc(rng.randrange(2 * MIB, 24 * MIB)) for _ in range(2)]
        kept.append(alloc(4 * KIB))
        del temporaries


TRACES = (growing_cache, mixed_sizes, small_results)


def run(runtime, trace, seed, reserve=False):
    """Gives the share of the quota in play at the first refusal, and how many requests it made."""
    with runtime.create_tenant("traced", memory_limit=LIMIT, reserve=reserve) as tenant:
        asked = []

        def alloc(size):
            asked.append(size)
            return tenant.alloc(size)

        try:
            trace(alloc, random.Random(seed))
        except QuotaExceededError:
            return min(1, (tenant.stats().bytes_in_use + asked[-1]) / LIMIT), len(asked)
        return 1, len(asked)
