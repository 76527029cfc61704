"""Run as a script: every operator on DTensors that two processes share. Each prints how many cases it checked."""

import multiprocessing
import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from tests.operator_forms import assert_same, distinct, forms


def check(form, mesh, sharded_dim):
    x = distinct((7, 5, 32)).requires_grad_()  # The odd sizes make the shards uneven.
    tensors = form.tensors_for(x)
    sharded = distribute_tensor(x.detach(), mesh, [Shard(sharded_dim)]).requires_grad_()
    results = form.ours(sharded, {name: distribute_tensor(each, mesh, [Replicate()]) for name, each in tensors.items()})
    expected = form.theirs(x, tensors)
    assert_same(form, tuple(result.full_tensor() for result in results), expected)
    if form.name == "topk" and sharded_dim != form.options.get("dim", 2):
        assert results[0].placements == (Shard(sharded_dim),), "a batch dimension needs no gathering"
    if form.is_differentiable:
        (ours,) = torch.autograd.grad(results[0].full_tensor().square().sum(), sharded)
        assert_same(form, ours.full_tensor(), torch.autograd.grad(expected[0].square().sum(), x)[0])


def work(rank):
    dist.init_process_group("gloo", store=dist.FileStore(sys.argv[1], 2), rank=rank, world_size=2)
    mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
    cases = [(form, mesh, dim) for form in forms() for dim in range(3)]
    for case in cases:
        check(*case)
    dist.destroy_process_group()
    os.write(1, f"{len(cases)}\n".encode())


if __name__ == "__main__":
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    torch.set_num_threads(1)
    processes = [multiprocessing.get_context("fork").Process(target=work, args=(rank,)) for rank in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    sys.exit(any(process.exitcode for process in processes))
