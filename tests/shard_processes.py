"""Run as `BACKEND DEVICE RANKS FILE`: real processes that meet through FILE. Prints how many cases each one passed.

They are forked from this one, before it touches CUDA, so that torch is imported once.
"""

import datetime
import itertools
import json
import multiprocessing
import os
import sys
from unittest import mock

import pytest
import torch
import torch.distributed as dist

import topklab
from tests.inputs import make
from tests.oracle import assert_topk
from topklab.core.keys import DTYPES

FORK = multiprocessing.get_context("fork")
SPLITS = ([10, 10, 10, 10], [0, 37, 1, 2], [3, 0, 0, 37])


def own(x, sizes, dim, group=None):
    """This rank's shard. In a group of fewer ranks than sizes, the last takes the rest."""
    ranks = dist.get_world_size(group)
    return x.split([*sizes[: ranks - 1], sum(sizes[ranks - 1 :])], dim)[dist.get_rank(group)]


def check_results(device):
    dtypes = DTYPES if device == "cpu" else [torch.bfloat16]
    cases = list(itertools.product(dtypes, SPLITS, (True, False)))
    for seed, (dtype, sizes, largest) in enumerate(cases):
        dim, k = (-1, 0, 1, -1, 2)[seed % 5] if device == "cpu" else -1, (40, 7, 1, 33, 0, 40, 12)[seed % 7]
        rows = [make(kind, (1, 3, 40), dtype, seed) for kind in ("specials", "any_bits", "equal", "masked")]
        x = torch.cat(rows).movedim(-1, dim).to(device)
        assert_topk(topklab.distributed.topk(own(x, sizes, dim), k, dim, largest=largest), x, k, dim, largest)
    return len(cases)


def check_the_rest(device):
    x = make("few_values", (12, 40), torch.bfloat16).to(device)
    for sizes in SPLITS:
        whole, shard = x.clone().requires_grad_(), own(x, sizes, 1).clone().requires_grad_()
        for values in (topklab.topk(whole, 7).values, topklab.distributed.topk(shard, 7).values):
            (values * torch.arange(1, 8, device=device)).sum().backward()
        assert torch.equal(shard.grad, own(whole.grad, sizes, 1))
    with mock.patch.object(dist, "all_gather", wraps=dist.all_gather) as gather:
        topklab.distributed.topk(shard, 7)
    assert [call.args[1].nbytes for call in gather.call_args_list] == [8 + 12 * 7 * (2 + 8)]
    with pytest.raises(RuntimeError, match="has 40 elements"):
        topklab.distributed.topk(shard, 41)
    assert_topk(topklab.distributed.topk(shard[:0], 7), x[:0], 7)
    assert_topk(topklab.distributed.topk(own(x[0], SPLITS[1], 0), 1), x[0], 1)
    if dist.get_world_size() == 4:
        odd = dist.new_group([1, 3])
        if dist.get_rank() % 2:
            assert_topk(topklab.distributed.topk(own(x, SPLITS[2], 1, odd), 7, group=odd), x, 7)
        else:
            with pytest.raises(ValueError, match="not in the group"):
                topklab.distributed.topk(x, 7, group=odd)


def work(backend, device, ranks, file, rank, results):
    patience = datetime.timedelta(seconds=90)
    dist.init_process_group(backend, f"file://{file}", patience, world_size=ranks, rank=rank)
    passed = check_results(device)
    check_the_rest(device)
    dist.barrier()
    dist.destroy_process_group()
    results.put(passed)


if __name__ == "__main__":
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    torch.set_num_threads(1)
    backend, device, ranks, file = sys.argv[1:]
    results = FORK.SimpleQueue()
    processes = [
        FORK.Process(target=work, args=(backend, device, int(ranks), file, rank, results)) for rank in range(int(ranks))
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * len(processes)
    print(json.dumps([results.get() for _ in processes]))
