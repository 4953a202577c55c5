"""Every operation of torch.distributed, checked on each rank against what it must give."""

import random
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed.device_mesh import init_device_mesh

from tests.torch.ranks import place

Op = dist.ReduceOp
# One that is empty, one that travels with the header, and one that takes several rounds.
SHAPES = [(0, 3), (), (5, 3), (1001, 300)]


def values(seed, shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(1, 4, shape, generator=generator).to(dtype)


def same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def finish(work, is_async):
    assert (work is not None) == is_async
    if is_async:
        assert work.wait()
        assert work.is_completed()


def reductions():
    rank, size = place()
    folds = {
        Op.SUM: torch.add,
        Op.PRODUCT: torch.mul,
        Op.MIN: torch.minimum,
        Op.MAX: torch.maximum,
        Op.BAND: torch.bitwise_and,
        Op.BOR: torch.bitwise_or,
        Op.BXOR: torch.bitwise_xor,
    }
    for op, fold in folds.items():
        floats = [] if op in (Op.BAND, Op.BOR, Op.BXOR) else [torch.float16, torch.float64]
        for dtype in [torch.int32, torch.uint8, torch.bool, *floats]:
            for shape in SHAPES:
                inputs = [values(seed, shape).sub(1).to(dtype) for seed in range(size)]
                expected = inputs[0]
                for each in inputs[1:]:
                    expected = fold(expected, each)
                dist.all_reduce(mine := inputs[rank].clone(), op)
                same(mine, expected)
    dist.all_reduce(mean := torch.tensor([2.0 * rank], dtype=torch.bfloat16), Op.AVG)
    assert mean.item() == size - 1
    dist.all_reduce(wave := torch.tensor([1 + 2j]))
    assert wave.item() == size * (1 + 2j)


def regular_collectives(is_async):
    rank, size = place()
    options = {"async_op": is_async}
    for shape in SHAPES:
        inputs = [values(seed, shape) for seed in range(size)]
        total = sum(inputs)
        finish(dist.all_reduce(mine := inputs[rank].clone(), **options), is_async)
        same(mine, total)
        for root in range(size):
            finish(dist.broadcast(mine := inputs[rank].clone(), root, **options), is_async)
            same(mine, inputs[root])
            finish(dist.reduce(mine := inputs[rank].clone(), root, **options), is_async)
            same(mine, total if rank == root else inputs[rank])

        stacked = torch.empty(size, *shape)
        finish(dist.all_gather_single(stacked, inputs[rank], **options), is_async)
        same(stacked, torch.stack(inputs))
        stacked.zero_()[rank] = inputs[rank]
        finish(dist.all_gather_single(stacked, stacked[rank], **options), is_async)
        same(stacked, torch.stack(inputs))

        out, scale = torch.empty(shape), size * (size + 1) / 2
        parts = [each * (rank + 1) for each in inputs]
        finish(dist.reduce_scatter(out, parts, **options), is_async)
        same(out, inputs[rank] * scale)
        stacked = torch.stack(parts)
        finish(dist.reduce_scatter_single(stacked[rank], stacked, **options), is_async)
        same(stacked[rank], inputs[rank] * scale)
    finish(dist.barrier(**options), is_async)


def uneven_collectives(is_async):
    rank, size = place()
    options, seeded = {"async_op": is_async}, random.Random(1)
    for most in (2, 40, 90_000):
        rows = [[seeded.randrange(most) for _ in range(size)] for _ in range(size)]
        parts = [
            [values(source * size + to, (count, 3)) for to, count in enumerate(row)]
            for source, row in enumerate(rows)
        ]
        incoming = [each[rank] for each in parts]
        outs = list(map(torch.empty_like, incoming))
        finish(dist.all_to_all(outs, parts[rank], **options), is_async)
        same(outs, incoming)
        out, sizes = torch.empty_like(torch.cat(incoming)), list(map(len, incoming))
        work = dist.all_to_all_single(out, torch.cat(parts[rank]), sizes, rows[rank], **options)
        finish(work, is_async)
        same(out, torch.cat(incoming))

        first = parts[0]
        outs = list(map(torch.empty_like, first))
        finish(dist.all_gather(outs, first[rank], **options), is_async)
        same(outs, first)
        finish(dist.reduce_scatter(outs[rank], first, **options), is_async)
        same(outs[rank], first[rank] * size)
        for root in range(size):
            outs = list(map(torch.empty_like, first)) if rank == root else None
            finish(dist.gather(first[rank], outs, root, **options), is_async)
            same(outs or first, first)
            out = torch.empty_like(first[rank])
            finish(dist.scatter(out, outs, root, **options), is_async)
            same(out, first[rank])
    both = torch.arange(size * 50_000.0) + rank
    dist.all_to_all_single(both, both)
    own = torch.arange(rank * 50_000.0, (rank + 1) * 50_000)
    same(both, torch.cat([own + source for source in range(size)]))


def unusual_tensors():
    rank, size = place()
    whole = torch.ones(4, 6)
    dist.all_reduce(whole[:, ::2])
    same(whole, torch.tensor([size, 1.0]).repeat(4, 3))
    weight = torch.nn.Parameter(torch.full((2, 3), float(rank)).T)
    dist.broadcast(weight, size - 1)
    same(weight.detach(), torch.full((3, 2), size - 1.0))
    with torch.inference_mode():
        frozen = torch.ones(2, 3).T
    dist.all_reduce(frozen, async_op=True).wait()
    assert frozen.tolist() == [[size] * 2] * 3
    negated = torch.tensor([1j]).conj().imag
    dist.all_gather_single(out := torch.empty(size), negated)
    assert out.tolist() == [-1] * size
    exponents = torch.tensor([2.0**rank]).to(torch.float8_e8m0fnu)
    dist.broadcast(exponents, 1)
    assert exponents.float().item() == 2
    sparse = torch.sparse_coo_tensor([[0, rank + 1]], [[1.0], [5.0]], check_invariants=True)
    sparse = sparse.sparse_resize_((size + 1, 1), 1, 1)
    dist.all_reduce(sparse)
    assert sparse.to_dense().flatten().tolist() == [size] + [5] * size


def transfers():
    rank, size = place()
    after, before = (rank + 1) % size, (rank - 1) % size
    for shape in [*SHAPES, (3000, 1000)]:
        out = torch.empty(shape)
        operations = [
            dist.P2POp(dist.isend, values(rank, shape), after),
            dist.P2POp(dist.irecv, out, before),
        ]
        for work in dist.batch_isend_irecv(operations):
            work.wait()
        same(out, values(before, shape))

    # Nobody waits for these sends, and the collective comes before their receives.
    for tag in range(3):
        dist.isend(values(tag, (700, 700)).T, after, tag=tag)
    dist.barrier()
    for tag in (2, 0, 1):
        out = torch.empty(700, 700).T
        assert dist.recv(out, before, tag=tag) == before
        same(out, values(tag, (700, 700)).T)
    dist.barrier()

    if rank != 0:
        dist.send(torch.tensor([rank]), 0)
    for _ in range(size - 1 if rank == 0 else 0):
        out = torch.tensor([0])
        assert dist.recv(out) == out.item()
    dist.barrier()


def objects():
    rank, size = place()
    dist.all_gather_object(everyone := [None] * size, {"rank": "x" * rank})
    assert everyone == [{"rank": "x" * each} for each in range(size)]
    dist.broadcast_object_list(held := [rank, str(rank)], 1)
    assert held == [1, "1"]
    dist.gather_object(rank, gathered := [None] * size if rank == 0 else None)
    assert gathered in (None, list(range(size)))
    dist.scatter_object_list(held := [None], everyone)
    assert held == [everyone[rank]]
    if rank == 0:
        dist.send_object_list([b"a" * 100_000], 1)
    if rank == 1:
        dist.recv_object_list(held, 0)
        assert held == [b"a" * 100_000]


def subgroups():
    rank, size = place()
    ends = dist.new_group([0, size - 1], group_desc="ends")
    everyone, gloo = dist.new_group(), dist.new_group(backend="gloo")
    assert (dist.get_backend(everyone), everyone.name()) == ("daglane", "daglane")
    if rank in (0, size - 1):
        dist.all_reduce(total := torch.tensor(rank + 1), group=ends)
        assert (total.item(), ends.group_desc) == (size + 1, "ends")
    # The ranks begin these in opposite orders.
    groups = [dist.group.WORLD, everyone, gloo][:: 1 if rank % 2 else -1]
    totals = [torch.ones(100_000) for _ in groups]
    pairs = zip(totals, groups, strict=True)
    for work in [dist.all_reduce(each, group=group, async_op=True) for each, group in pairs]:
        work.wait()
    same(totals, [torch.full((100_000,), float(size))] * 3)
    for group in (ends, everyone, gloo):
        dist.destroy_process_group(group)

    mesh = init_device_mesh("cpu", (1, size), mesh_dim_names=("alone", "together"))
    ones = torch.ones(size)
    same(functional.all_reduce(ones, "sum", mesh["alone"]) + 0, ones)
    summed = functional.all_reduce(ones, "sum", mesh["together"])
    dist.all_reduce(summed)
    same(summed + 0, ones * size * size)
    same(functional.all_gather_single(ones, 0, mesh["together"]) + 0, torch.ones(size * size))
    assert functional.reduce_scatter_single(ones, "avg", 0, mesh["together"]).tolist() == [1]
    same(
        functional.all_to_all_single(ones * rank, None, None, mesh["together"]) + 0,
        ones.cumsum(0) - 1,
    )


def futures_and_timeouts():
    rank, size = place()
    if rank != 0:
        dist.recv(torch.empty(1), 0)
    work = dist.all_reduce(total := torch.ones(2), async_op=True)
    if rank == 0:
        assert not work.is_completed()
        with pytest.raises(dist.DistBackendError, match=r"took over 0\.01 s"):
            work.wait(timedelta(milliseconds=10))
        for peer in range(1, size):
            dist.send(torch.ones(1), peer)

    def reduce_again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    assert work.get_future().then(reduce_again).wait() is total
    assert total.tolist() == [size * size] * 2
    first, second = (dist.all_reduce(total.clone(), async_op=True).get_future() for _ in range(2))
    assert first.then(lambda _: second.wait()[0]).wait().tolist() == [size**3] * 2


def bad_arguments():
    _, size = place()
    ones = torch.ones(size + 1)
    for call, message in [
        (lambda: dist.all_reduce(ones.int(), Op.AVG), "'mean' is not defined for int32"),
        (lambda: dist.all_reduce(ones.to("meta")), "dense tensors in host memory"),
        (lambda: dist.all_reduce(ones.to(torch.float8_e8m0fnu)), "cannot reduce torch.float8_e8m0"),
        (lambda: dist.all_gather_single(ones, ones), f"needs a tensor of {size} times"),
        (lambda: dist.reduce_scatter_single(ones, ones), f"needs a tensor of {size} times"),
        (lambda: dist.all_gather([ones], ones), f"a tensor for each of {size} ranks"),
        (lambda: dist.all_to_all_single(ones, ones), f"cannot split {size + 1} rows"),
        (lambda: dist.broadcast(ones, group_src=size), "cannot be the root"),
        (lambda: dist.isend(ones, group_dst=size), f"has no rank {size}"),
    ]:
        with pytest.raises((RuntimeError, ValueError, TypeError), match=message):
            call()
    dist.barrier()


def check_all():
    reductions()
    for is_async in (False, True):
        regular_collectives(is_async)
        uneven_collectives(is_async)
    unusual_tensors()
    transfers()
    objects()
    subgroups()
    futures_and_timeouts()
    bad_arguments()
    return dist.get_rank()
