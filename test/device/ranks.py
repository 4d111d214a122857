"""The checks of test_device_distributed.py, for two ranks under torchrun. The judge is one process on the CPU."""

import copy
import os
from datetime import timedelta

import checks
import torch
import torch.distributed as dist
from gotpu import reports
from nanogpt import GPT
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.testing import assert_close

dist.init_process_group("tpu_dist", timeout=timedelta(seconds=120), device_id=int(os.environ["LOCAL_RANK"]))
torch.set_float32_matmul_precision("highest")
RANK = dist.get_rank()
MESH = init_device_mesh("tpu", (2,), mesh_dim_names=("dp",))


def here(values):
    return torch.tensor(values, dtype=torch.float32, device="tpu")


def new_run():
    torch.tpu.reset_peak_memory_stats()


def exchanged():
    """Sums the run's collectives by kind: their count, and the bytes that this device sent."""
    totals = {}
    for c in reports.read("mesh")["collectives"]:
        assert c["modelled_seconds"] > 0 and c["at"].split(":")[0] in ("ranks.py", "nanogpt.py")
        count, sent = totals.get(c["kind"], (0, 0))
        totals[c["kind"]] = count + c["count"], sent + c["bytes"]
    return totals


def losses_of(model, batches, device):
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9), []
    for batch in batches:
        new_run()
        loss = model(batch[:, :-1].to(device), batch[:, 1:].to(device))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return torch.tensor(losses)


def follow_one_device(spread):
    """Trains on each rank's half of every batch. Returns the collectives of the last step, and the weights' bytes."""
    torch.manual_seed(0)
    model, batches = GPT(vocabulary=64, length=8, width=16, heads=2, layers=2), torch.randint(64, (4, 4, 9))
    expected = losses_of(copy.deepcopy(model), batches, "cpu")
    weight_bytes = sum(p.nbytes for p in model.parameters())
    losses = losses_of(spread(model.to("tpu")), batches.chunk(2, dim=1)[RANK], "tpu")
    last_step = exchanged()
    dist.all_reduce(losses)
    assert_close(losses / 2, expected)
    return last_step, weight_bytes


def check_ddp_follows_one_device():
    last_step, weight_bytes = follow_one_device(lambda m: nn.parallel.DistributedDataParallel(m, device_ids=[RANK]))
    assert last_step == {"all-reduce": (1, weight_bytes)}


def check_fsdp2_follows_one_device():
    def shard(model):
        for block in model.blocks:
            fully_shard(block, mesh=MESH)
        return fully_shard(model, mesh=MESH)

    last_step, weight_bytes = follow_one_device(shard)
    assert last_step["reduce-scatter"] == (3, weight_bytes / 2)
    assert last_step["all-gather"][0] == 5  # each block twice, and the root once


def check_tensor_parallel_layers_eager_and_compiled():
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8)), torch.randn(4, 8)
    split = parallelize_module(copy.deepcopy(model).to("tpu"), MESH, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    model(x).square().sum().backward()
    for forward in (split, torch.compile(split)):
        split.zero_grad()
        y = forward(x.to("tpu"))
        y.square().sum().backward()
        assert_close(y.cpu(), model(x))
        assert_close([p.grad.full_tensor().cpu() for p in split.parameters()], [p.grad for p in model.parameters()])


def check_dtensor_moves_between_placements():
    whole = torch.arange(30.0).reshape(5, 6)
    rows = distribute_tensor(whole.to("tpu"), MESH, [Shard(0)])
    assert_close(rows.to_local().cpu(), whole.chunk(2)[RANK])
    assert_close(rows.redistribute(MESH, [Shard(1)]).to_local().cpu(), whole.chunk(2, dim=1)[RANK])
    assert_close((rows.t() @ rows).redistribute(MESH, [Replicate()]).to_local().cpu(), whole.t() @ whole)


def check_each_collective():
    mine, out, parts = here([RANK + 1, 10 * RANK]), here([0] * 4), [here([0, 0]), here([0, 0])]
    reductions = {dist.ReduceOp.SUM: [3, 10], dist.ReduceOp.AVG: [1.5, 5], dist.ReduceOp.MAX: [2, 10]}
    for op, expected in [*reductions.items(), (dist._make_nccl_premul_sum(4.0), [12, 40])]:
        x = mine.clone()
        dist.all_reduce(x, op, async_op=True).wait()
        assert x.tolist() == expected
        dist.reduce_scatter_tensor(x[:1], mine, op)
        assert x[0] == expected[RANK]
    dist.all_gather_into_tensor(out, mine)
    assert out.tolist() == [1, 0, 2, 10]
    dist.all_gather(parts, mine)
    assert torch.cat(parts).tolist() == [1, 0, 2, 10]
    dist.broadcast(out[::2].fill_(RANK + 7), src=1)
    assert out.tolist() == [8, 0, 8, 10]
    dist.all_to_all_single(x, mine)
    assert x.tolist() == [[1, 2], [0, 10]][RANK]
    dist.scatter(x, parts if RANK == 0 else None, src=0)
    assert x.tolist() == mine.tolist()
    dist.gather(-mine, parts if RANK == 1 else None, dst=1)
    assert torch.cat(parts).tolist() == [[1, 0, 2, 10], [-1, 0, -2, -10]][RANK]
    dist.reduce(x, dst=0)
    assert RANK == 1 or x.tolist() == [3, 10]
    objects = [None, None]
    dist.all_gather_object(objects, {"rank": RANK})
    assert objects == [{"rank": 0}, {"rank": 1}]
    dist.barrier()


def check_ranks_may_differ():
    new_run()
    if RANK == 0:
        dist.send(here([1, 2, 3]).square(), dst=1)
        dist.send(here([5]), dst=1)
    else:
        x = here([0, 0, 0])
        dist.recv(x, src=0)
        assert dist.recv(x[:1]) == 0
        assert x.tolist() == [5, 4, 9]
    assert exchanged() == {["send", "receive"][RANK]: (2, 16)}
    # Each asks to receive before it sends, which would deadlock if that waited.
    x, peer = here([0]), 1 - RANK
    for work in dist.batch_isend_irecv(
        [dist.P2POp(dist.irecv, x, peer), dist.P2POp(dist.isend, here([RANK + 1]), peer)]
    ):
        work.wait()
    assert x.item() == peer + 1


def check_a_collective_takes_the_links_time():
    new_run()
    x = torch.ones(1 << 20, device="tpu")
    dist.all_reduce(x)
    (collective,) = reports.read("mesh")["collectives"]
    assert (collective["axis"], collective["bytes"]) == ("world", x.nbytes)
    (axis,) = reports.read("mesh")["meshes"][-1]["axes"]
    assert 1 <= collective["modelled_seconds"] / (x.nbytes / axis["bandwidth"]) < 2
    assert reports.read("profile")["modelled"]["parts"]["collectives"] == collective["modelled_seconds"]


checks.run(globals())
dist.destroy_process_group()
