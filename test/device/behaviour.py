"""Checks of the device itself. See checks.py.

gotpu run --precision highest test/device/behaviour.py -- [CHECK ...]
"""

import contextlib
import copy
import gc
import io
import math
import os
import pickle
import random
import signal
import sys
import threading

import checks
import nanogpt
import numpy
import pytest
import torch
from checks import same_on_both
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


@contextlib.contextmanager
def setting(name, value):
    before = torch.tpu.get(name)
    torch.tpu.set(name, value)
    try:
        yield
    finally:
        torch.tpu.set(name, before)


def here():
    """Returns the next line, as an error names it."""
    return f"behaviour.py:{sys._getframe(1).f_lineno + 1}:"


def check_training_follows_the_cpu_in_each_mode():
    wanted = nanogpt.train("cpu", 12)
    assert wanted[-1] < wanted[0] - 0.1
    for mode in ("strict", "fuse", "debug"):
        with setting("mode", mode):
            assert_close(nanogpt.train("tpu", 12), wanted, rtol=1e-5, atol=0)


def check_a_tensor_is_an_ordinary_one():
    x = torch.ones(2, 3, device="tpu")
    assert (type(x), x.device, x.is_tpu, x.stride()) == (torch.Tensor, torch.device("tpu:0"), True, (3, 1))
    assert repr(x[0]) == "tensor([1., 1., 1.], device='tpu:0')"
    assert torch.accelerator.current_accelerator().type == "tpu"
    assert torch.zeros_like(x, device="cpu").is_cpu and torch.ones_like(x.cpu(), device="tpu").sum().item() == 6
    with torch.device("tpu"):
        assert nn.Linear(2, 2).weight.is_tpu


def random_view(x, choose):
    for _ in range(choose.randint(1, 4)):
        if x.dim() == 0:
            break
        dim = choose.randrange(x.dim())
        start = choose.randrange(x.shape[dim])
        match choose.randrange(7):
            case 0:
                x = x.transpose(dim, -1)
            case 1:
                x = x.select(dim, start)
            case 2:
                x = x[(slice(None),) * dim + (slice(start, None, choose.randint(1, 3)),)]
            case 3 if x.dim() > 1:
                x = x.diagonal()
            case 4:
                x = x.unfold(dim, start + 1, start + 1)
            case 5:
                with contextlib.suppress(RuntimeError):
                    x = x.view(-1)
            case 6:
                x = x.unsqueeze(dim)
    return x


def check_writes_through_views():
    def compute(device):
        choose, seen = random.Random(0), []
        for _ in range(150):
            # An op's result has its operand's strides, so the storage may be in any order.
            base = torch.randn(4, 6, 5).to(device).permute(choose.sample(range(3), 3)) * 2
            views = [random_view(base, choose) for _ in range(3)]
            views[0].mul_(3)
            views[1].copy_(torch.randn(views[1].shape))
            views[2][...] += 1
            base[0, 0, :1].expand(3, 2).fill_(7)
            seen += [base, *views, [v.stride() for v in views]]
        return seen

    for mode in ("strict", "fuse"):
        with setting("mode", mode):
            same_on_both(compute, rtol=0, atol=0)


def check_gradients_through_writes_and_of_gradients():
    def compute(device):
        x = torch.randn(4, 4).to(device).requires_grad_()
        y = x.exp() * 1
        y[1:, ::2].mul_(x[:3, :2].clone())
        y.diagonal().zero_()
        (first,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        return first, torch.autograd.grad(first.sum(), x)

    same_on_both(compute)


def check_bytes_keep_their_meaning_under_another_dtype():
    def compute(device):
        x = torch.randn(3, 4).to(device)
        bits = x.view(torch.int32)
        bits[0] &= 0x7FFFFFFF
        z = torch.view_as_complex(x.view(3, 2, 2))
        z[1] *= 2j
        z.imag[2] = 5
        odd = torch.arange(7, dtype=torch.uint8).to(device)
        odd[:4].view(torch.int16).add_(1)
        return x, bits, x.view(torch.uint8)[1, 3:9], z.conj().clone(), z.conj().imag + 0, odd

    same_on_both(compute, rtol=0, atol=0)


def check_strides_follow_the_cpu():
    def compute(device):
        x = torch.randn(2, 3, 4, 5).to(device).contiguous(memory_format=torch.channels_last)
        y = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(1)).to(device)(x)
        return y.permute(0, 2, 3, 1).view(2, -1, 4), y.stride(), y.cpu().stride(), x.mT.half().stride()

    same_on_both(compute)


def saved_and_loaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file, _use_new_zipfile_serialization=options.pop("zip", True))
    file.seek(0)
    return torch.load(file, **options)


def check_copies_keep_values_and_sharing():
    copiers = [copy.deepcopy, saved_and_loaded, lambda v: saved_and_loaded(v, zip=False, weights_only=False)]

    def compute(device):
        seen = []
        for dtype in (torch.float32, torch.bfloat16, torch.int64, torch.bool):
            x = (torch.randn(3, 4) * 2).to(device, dtype).t().clone()
            for copier in [*copiers, lambda v: pickle.loads(pickle.dumps(v))]:
                whole, part, empty = copier([x, x[1:, 1], x[:0]])
                assert whole.device == x.device
                part.zero_()
                seen += [whole, part, empty, x, whole.stride(), part.storage_offset()]
        return seen

    same_on_both(compute, rtol=0, atol=0)
    x = torch.arange(4.0)
    assert saved_and_loaded(x, map_location="tpu").is_tpu
    assert_close(saved_and_loaded(x.to("tpu"), map_location="cpu"), x)


def check_a_run_resumes_from_a_checkpoint():
    def step(model, optimizer):
        optimizer.zero_grad()
        model(torch.ones(4, 3, device="tpu")).square().sum().backward()
        optimizer.step()

    model = nn.Sequential(nn.Linear(3, 8), nn.Dropout(), nn.Linear(8, 1)).to("tpu")
    optimizer = torch.optim.Adam(model.parameters())
    step(model, optimizer)
    states = saved_and_loaded([model.state_dict(), optimizer.state_dict(), torch.tpu.get_rng_state()])
    other = copy.deepcopy(model)
    step(model, optimizer)
    resumed = torch.optim.Adam(other.parameters())
    other.load_state_dict(states[0])
    resumed.load_state_dict(states[1])
    torch.tpu.set_rng_state(states[2])
    step(other, resumed)
    assert_close(other.state_dict(), model.state_dict(), rtol=0, atol=0)


def check_moving_a_model_keeps_its_parameters():
    model = nanogpt.GPT(8, 4, 8, 2, 1)
    before = list(model.parameters())
    for device in ("tpu", "cpu"):
        model.to(device)
        assert all(a is b and a.device.type == device for a, b in zip(before, model.parameters(), strict=True))


def check_no_use_of_a_storage_crashes():
    arguments = [(), (0,), (4,), (1 << 20,), ("tpu",), (torch.float32,), (torch.UntypedStorage(24),), (0, 1)]
    # These take addresses or files, and crash on the CPU too.
    unsafe = ("_new_", "_free_weak", "_expired", "_set_", "_write_file", "_release", "from_", "_shared_", "__")
    for typed in (False, True):
        for name in dir(torch.TypedStorage if typed else torch.UntypedStorage):
            for args in arguments if not name.startswith(unsafe) else []:
                x = torch.arange(6.0, device="tpu")
                with contextlib.suppress(Exception):
                    getattr(x.storage() if typed else x.untyped_storage(), name)(*args)
                    x.cpu()
    x = torch.arange(6.0, device="tpu")
    storage = x.untyped_storage()
    assert storage.tolist() == x.cpu().untyped_storage().tolist() == list(copy.copy(storage))
    storage[4:8].fill_(0)
    storage[11] = 0xC0
    assert x.tolist() == [0, 0, -2, 3, 4, 5]
    assert torch.UntypedStorage([1, 2], device="tpu").tolist() == [1, 2]
    for use in (
        x.numpy,
        lambda: numpy.from_dlpack(x),
        lambda: x.apply_(abs),
        lambda: torch.empty(1).set_(storage),
        x.to_sparse,
    ):
        with pytest.raises((RuntimeError, TypeError, ValueError, BufferError)):
            use()
    with pytest.raises(RuntimeError, match="out of bounds"):
        x.as_strided([7], [1])


def check_no_method_of_a_tensor_crashes():
    for name in dir(torch.Tensor):
        for count in range(3):
            x = torch.ones(2, 2, device="tpu")
            with contextlib.suppress(Exception):
                getattr(x, name)(*[x.long(), x][:count])
                torch.tpu.synchronize()
    with contextlib.suppress(RuntimeError):
        torch.tpu.synchronize()
    assert torch.ones(2, device="tpu").sum() == 2


def check_resizing():
    x = torch.arange(4.0, device="tpu")
    assert x.resize_(2, 3).flatten()[:4].tolist() == [0, 1, 2, 3]
    before, storage = torch.tpu.memory_allocated(), x.untyped_storage()
    storage.resize_(0)
    assert storage.size() == 0 and torch.tpu.memory_allocated() < before
    with pytest.raises(RuntimeError, match="resized to 0"):
        x.cpu()
    storage.resize_(24)
    assert x.fill_(2).sum() == 12


def check_a_missing_op_is_named():
    x = torch.eye(3, device="tpu")
    with pytest.raises(NotImplementedError, match="no op aten::linalg_eig"):
        torch.linalg.eig(x)
    with pytest.raises(NotImplementedError, match="no dtype torch.uint16"):
        x.to(torch.uint16)
    with pytest.raises(RuntimeError, match="on the same device"):
        x + torch.eye(3)
    assert (x * torch.tensor(2.0)).sum() == 6


def check_bad_shapes_are_raised_at_once_each_time():
    x = torch.ones(2, 3, device="tpu")
    for _ in range(3):
        with pytest.raises(RuntimeError, match="inner sizes differ"):
            x @ x


def check_an_error_that_was_not_waited_for_names_its_line():
    x = torch.ones(4, dtype=torch.int8, device="tpu")
    for value in (1, 1000):
        line = here()
        filled = x.masked_fill(x > 0, value)
    with pytest.raises(RuntimeError, match=line + ".* cannot hold"):
        torch.tpu.synchronize()
    with pytest.raises(RuntimeError, match=line):
        filled.cpu()
    assert x.sum() == 4


def check_a_bad_index_names_its_line():
    table, index = torch.ones(3, 2, device="tpu"), torch.tensor([5], device="tpu")
    with pytest.raises(IndexError, match=here() + ".*out of bounds"):
        F.embedding(index, table).cpu()


def check_debug_raises_at_the_line():
    with setting("mode", "debug"):
        for value in (1.0, 1.0, -1.0):
            x = torch.full((3,), value, device="tpu")
            with pytest.raises(RuntimeError, match=here() + ".*made 3 NaN") if value < 0 else contextlib.nullcontext():
                x.log()


def check_debug_names_the_forward_line_and_module_of_a_gradient():
    class Root(nn.Module):
        def forward(self, x):
            self.line = here()
            return x.sqrt()

    net = nn.Sequential(nn.Identity(), Root())
    with setting("mode", "debug"):
        loss = net(torch.zeros(3, device="tpu", requires_grad=True)).sum()
        with pytest.raises(RuntimeError, match=net[1].line + r".* in net\.1: .*in this line's gradient"):
            loss.backward()


def check_running_out_of_hbm_is_raised_at_the_line():
    gc.collect()
    with setting("capacity", "16MiB"):
        free, _ = torch.tpu.mem_get_info()
        held = []
        with pytest.raises(torch.OutOfMemoryError, match=r"held\.\*") as raised:
            for _ in range(100):
                line = here()
                held.append(torch.ones(512, 512, device="tpu"))
        assert line in str(raised.value) and len(held) == free >> 20
        assert held[-1].cpu().sum() == 512 * 512
        held.clear()
        assert torch.ones(1024, 1024, device="tpu").sum() == 1 << 20


def check_memory_is_freed_with_the_last_view():
    gc.collect()
    torch.tpu.reset_peak_memory_stats()
    start = torch.tpu.memory_allocated()
    assert torch.tpu.max_memory_allocated() == start
    x = torch.zeros(256, 256, device="tpu")
    row = x[0]
    del x
    assert torch.tpu.memory_allocated() == torch.accelerator.memory_allocated() == start + (1 << 18)
    del row
    assert (torch.tpu.memory_allocated(), torch.tpu.max_memory_allocated()) == (start, start + (1 << 18))


def check_attention_saves_no_scores():
    q = torch.randn(1, 2, 1024, 128, device="tpu", requires_grad=True)
    start = torch.tpu.memory_allocated()
    y = F.scaled_dot_product_attention(q, q, q, is_causal=True)
    assert torch.tpu.memory_allocated() - start == y.nbytes


def check_attention_drops_the_same_weights_in_backward():
    q, v = torch.randn(1, 1, 8, 8, device="tpu"), torch.eye(8, device="tpu")[None, None].requires_grad_()
    weights = F.scaled_dot_product_attention(q, q, v, dropout_p=0.5)
    weights.sum().backward()
    assert 8 < (weights == 0).sum() < 56
    assert_close(v.grad[..., 0], weights.sum(-2))


def check_seeds():
    def draw(**options):
        return [torch.randn(4, device="tpu", **options).tolist(), torch.randperm(9, device="tpu", **options).tolist()]

    torch.manual_seed(1)
    first, second = draw(), draw()
    torch.tpu.manual_seed(1)
    with torch.random.fork_rng(device_type="tpu"):
        draw()
    assert first != second and draw() == first and torch.tpu.initial_seed() == 1
    for device in ("cpu", "tpu"):
        generator = torch.Generator(device).manual_seed(3)
        first = draw(generator=generator)
        assert isinstance(generator, torch.Generator) and generator.device.type == device
        assert draw(generator=generator) != first == draw(generator=generator.manual_seed(3))
    assert draw() == second


def check_checkpointing_repeats_dropout():
    layer, x = nn.Sequential(nn.Linear(8, 8), nn.Dropout()).to("tpu"), torch.ones(4, 8, device="tpu")
    gradients = []
    for run in (layer, lambda x: checkpoint(layer, x, use_reentrant=False)):
        torch.manual_seed(0)
        gradients.append(torch.autograd.grad(run(x).sum(), layer[0].weight))
    assert_close(*gradients, rtol=0, atol=0)


def check_autocast_follows_the_cpu():
    def compute(device):
        model = nanogpt.GPT(16, 4, 8, 2, 1).to(device)
        tokens, x = torch.randint(16, (2, 4)).to(device), torch.randn(2, 4, 8).to(device)
        with torch.autocast(device, torch.bfloat16):
            results = [model(tokens, tokens), model.head(x), x @ x.mT, torch.einsum("abc,abd->cd", x, x), x.softmax(0)]
        results[0].backward()
        return results, model.head.weight.grad

    same_on_both(compute, rtol=2e-2, atol=2e-2)


def check_precision_follows_the_script():
    x = torch.full((8, 8), 1 + 2**-12, device="tpu")
    torch.set_float32_matmul_precision("medium")
    assert (x @ torch.eye(8, device="tpu")).max().item() == 1
    torch.set_float32_matmul_precision("highest")
    assert (x @ torch.eye(8, device="tpu")).max().item() == 1 + 2**-12


def check_the_default_dtype_is_followed():
    def compute(device):
        whole = torch.arange(1, 4, device=device)
        made = [torch.ones(2, device=device), torch.full((2,), 0.1, device=device), torch.arange(3.0, device=device)]
        return whole, whole / 3, whole * 0.1, whole.sqrt(), whole.float(), made

    for dtype in (torch.float64, torch.bfloat16, torch.float32):
        torch.set_default_dtype(dtype)
        same_on_both(compute)


def check_optimisers_follow_the_cpu():
    def compute(device):
        seen = []
        for kind, options in [
            (torch.optim.AdamW, {"fused": True}),
            (torch.optim.Adam, {"fused": True, "amsgrad": True, "weight_decay": 0.1, "maximize": True}),
            (torch.optim.SGD, {"fused": True, "momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
            (torch.optim.RMSprop, {}),
            (torch.optim.Adafactor, {}),
        ]:
            model, x = nn.Linear(3, 2).to(device), torch.randn(5, 3).to(device)
            optimizer = kind(model.parameters(), lr=0.01, **options)
            scaler = torch.amp.GradScaler(device, growth_interval=2)
            for factor in (1, 1, math.inf, 1, 1):
                optimizer.zero_grad()
                scaler.scale(model(x).square().mean() * factor).backward()
                scaler.step(optimizer)
                scaler.update()
            seen += [*model.parameters(), scaler.get_scale()]
        return seen

    same_on_both(compute)


def check_layers_that_have_kernels_of_their_own():
    def compute(device):
        seen, x = [], torch.randn(5, 2, 4).to(device)
        for layer in (nn.LSTM(4, 3, 2, bidirectional=True), nn.GRU(4, 3), nn.RNN(4, 3, bias=False)):
            y, _ = layer.to(device)(nn.utils.rnn.pack_padded_sequence(x, [5, 3]))
            seen += [y.data, torch.autograd.grad(y.data.square().sum(), list(layer.parameters()))]
        with torch.inference_mode():
            seen.append(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).to(device).eval()(x))
        return seen

    same_on_both(compute)


def check_streams_and_events():
    start, end, side = torch.tpu.Event(enable_timing=True), torch.tpu.Event(enable_timing=True), torch.tpu.Stream()
    start.record()
    with torch.tpu.stream(side):
        assert torch.tpu.current_stream() is side
        x = torch.ones(256, 256, device="tpu") @ torch.ones(256, 256, device="tpu")
    torch.tpu.current_stream().wait_stream(side)
    end.record()
    torch.accelerator.synchronize()
    assert end.query() and start.elapsed_time(end) > 0 and x[0, 0] == 256
    assert torch.tpu.current_stream() is torch.tpu.default_stream()


def check_threads_share_the_device():
    results = {}

    def work(n):
        x = torch.full((4,), float(n), device="tpu", requires_grad=True)
        for _ in range(50):
            (x * x).sum().backward()
        results[n] = x.grad.tolist()

    threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {n: [100.0 * n] * 4 for n in range(4)}


def check_a_loader_may_fork_and_pin():
    x = torch.ones(2, device="tpu")
    loader = torch.utils.data.DataLoader(torch.arange(8.0), batch_size=4, num_workers=1, pin_memory=True)
    assert sum(batch.to("tpu", non_blocking=True).sum() for batch in loader) == 28
    if (child := os.fork()) == 0:
        with contextlib.suppress(BaseException):
            with pytest.raises(RuntimeError, match="spawn"):
                x + x
            os._exit(0)
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0 and x.sum() == 2


def check_interrupts_lose_no_message():
    def interrupt(*_):
        if armed:
            raise KeyboardInterrupt

    large, armed, interrupts = torch.arange(1 << 19), False, 0
    signal.signal(signal.SIGALRM, interrupt)
    while interrupts < 200:
        try:
            armed = True
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 4e-3))
            for _ in range(10):
                (large[: 1 << random.randrange(20)].to("tpu") + 1).cpu()
            armed = False
        except KeyboardInterrupt:
            armed, interrupts = False, interrupts + 1
    signal.setitimer(signal.ITIMER_REAL, 0)
    assert torch.equal((large.to("tpu") + 1).cpu(), large + 1)


if __name__ == "__main__":
    checks.run(globals())
