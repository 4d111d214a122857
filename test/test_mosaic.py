"""Kernels as a TPU is sent them. jaxlib verifies each, Pallas shows the form, and the emulator gives the numbers."""

import functools
import itertools
import json
import random
import subprocess

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch
from jax._src.lib.mlir import ir
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import mosaic_reader
from programs import NAMES, Program, decode

F32, BF16, I32 = torch.float32, torch.bfloat16, torch.int32


def exported_for_tpu(f, *arguments):
    with jax.enable_x64(False):
        return jax.export.export(jax.jit(f, keep_unused=True), platforms=["tpu"])(*arguments)


def forms(text):
    """Returns how a module spells things: each kernel's ops with their attributes' names, and the keys of its call."""
    found = set()
    with mosaic_reader.context():
        module = ir.Module.parse(text)
        for call in mosaic_reader.kernel_calls(module):
            kernel, config = mosaic_reader.serialised_kernel(call), mosaic_reader.config_of(call)
            found |= {(op.name, *sorted(op.attributes)) for op in mosaic_reader.every_op(kernel.operation)}
            found |= {str(kernel.operation.attributes["stable_mosaic.version"]), *call.attributes, *config}
            found |= {*config["custom_call_config"], *config["custom_call_config"].get("cost_estimate", ())}
    return found


@functools.cache
def pallas_forms():
    """Returns the forms that Pallas gives a kernel which uses much of jax.numpy."""

    def body(table, x_ref, n_ref, out):
        x, n = x_ref[...], n_ref[...].astype(jnp.int32) + table[pl.program_id(0)]
        unary = "abs floor rint sqrt exp log log1p tanh sin cos tan transpose".split()
        floats = [getattr(jnp, name)(x) for name in unary] + [jax.lax.erf(x), jax.nn.sigmoid(x), x.astype(jnp.bfloat16)]
        floats += [f(x, x * x) for f in (jnp.arctan2, jnp.power, jax.lax.rem, jnp.maximum, jnp.minimum, jnp.subtract)]
        floats += [jnp.dot(x, x), jnp.dot(x, x, precision="highest"), x.sum(), jnp.hstack([x[:, 64:], x[:, :64]])]
        m = x.astype(jnp.int32) - jax.lax.broadcasted_iota(jnp.int32, x.shape, 0)
        integers = [f(m, n) for f in (jax.lax.div, jax.lax.rem, jnp.maximum, jnp.minimum, jnp.multiply)]
        integers += [m & n, m | n, m ^ n, m << n, m >> n, abs(m), m.astype(jnp.int8), m < n]
        out[...] = jnp.where(x < 0, x, sum(y.astype(jnp.float32) for y in floats + integers))

    block = pl.BlockSpec((128, 128), lambda i, table: (table[i], 0))
    call = pl.pallas_call(
        body,
        jax.ShapeDtypeStruct((256, 128), jnp.float32),
        grid_spec=pltpu.PrefetchScalarGridSpec(1, (2,), [block, block], block),
        compiler_params=pltpu.CompilerParams(dimension_semantics=["parallel"], vmem_limit_bytes=1 << 25),
        cost_estimate=pl.CostEstimate(1, 1, 1),
    )
    arrays = np.zeros(2, np.int32), np.zeros((256, 128), np.float32), np.zeros((256, 128), np.int8)
    return forms(exported_for_tpu(call, *arrays).mlir_module())


def to_numpy(t):
    narrow = {BF16: ml_dtypes.bfloat16, torch.float8_e4m3fn: ml_dtypes.float8_e4m3fn}
    return t.float().numpy().astype(narrow[t.dtype]) if t.dtype in narrow else t.numpy()


def module_for_tpu(driver, program, outputs, precision="highest", sharded=0, shardy=False):
    """Returns the one module, its arguments, and what the emulator has for each of its results that is an output."""
    copies = [program("clone", t) for t in outputs]  # since a module gives no views
    request = program.request(copies, mode="fuse", precision=precision, devices="4" if sharded else "1")
    reply = driver.ask({**request, "hlo": True, "tpu": True, "sharded": sharded, "shardy": shardy})
    assert "error" not in reply, reply["error"]
    (module,) = reply["modules"]
    arguments = [to_numpy(decode(request["inputs"][a] if isinstance(a, str) else a)) for a in module["args"] or []]
    emulated = {module["results"].index(name): decode(reply["outputs"][name]) for name in request["outputs"]}
    return module["text"], arguments, emulated


def evaluate(driver, program, outputs, tolerance=None, **options):
    """Checks a module against the emulator. It returns the module's results, and its kernels."""
    text, arguments, emulated = module_for_tpu(driver, program, outputs, **options)
    assert "stablehlo.while" not in text
    assert forms(text) <= pallas_forms()
    made, kernels = mosaic_reader.run(text, arguments)
    results = []
    for at, want in emulated.items():
        got = made[at][tuple(map(slice, want.shape))]
        results.append(torch.from_numpy(np.array(got, np.float64)).to(want.dtype))
        note = f"output {len(results) - 1}"
        torch.testing.assert_close(
            results[-1], want, equal_nan=True, **tolerance or {}, msg=lambda m, note=note: f"{note}: {m}"
        )
    return results, kernels


class Body(Program):
    """Records a kernel's body. Its blocks are tensors that PyTorch computes with too."""

    def given(self, kind, tensors):
        for i, t in enumerate(tensors):
            self.tensors.append(t)
            self.names[id(t)] = f"{kind}{i}"
        return tensors


def add_kernel(p, inputs, results, description):
    step = p.record("kernel", inputs)
    step.update(kernel=description, results=[p.remember(t) for t in results])
    return results


def unblocked(p, f, *inputs):
    """Calls a kernel of one step, whose results are those that f returns. It returns PyTorch's."""
    body = Body()
    made = f(body, *body.given("in", [t.clone() for t in inputs]))
    results = [t.clone() for t in made]
    for out, t in zip(body.given("out", [t.clone() for t in made]), made, strict=True):
        body("copy_", out, t)
    out = [{"shape": list(t.shape), "dtype": NAMES[t.dtype]} for t in results]
    return add_kernel(p, inputs, results, {"in": [{}] * len(inputs), "out": out, "body": body.steps})


def blocked(p, f, inputs, grid, out, scratch=(), batched=0, skip=()):
    """Inputs are (tensor, block, axes), and out (shape, dtype, block, axes). The results that it returns are zeros."""
    body = Body()
    f(
        body,
        body.given("at", [torch.tensor(0) for _ in grid]),
        body.given("in", [torch.ones(block, dtype=t.dtype) for t, block, _ in inputs]),
        body.given("out", [torch.zeros(block, dtype=dtype) for _, dtype, block, _ in out]),
        body.given("scratch", [torch.zeros(shape, dtype=dtype) for shape, dtype, _ in scratch]),
    )
    description = {
        "in": [{"block": block, "axes": axes} for _, block, axes in inputs],
        "out": [{"shape": shape, "dtype": NAMES[d], "block": block, "axes": axes} for shape, d, block, axes in out],
        "scratch": [{"shape": shape, "dtype": NAMES[dtype], "fill": fill} for shape, dtype, fill in scratch],
    }
    description.update(grid=grid, batched=batched, skip=skip, body=body.steps)
    results = [torch.zeros([*inputs[0][0].shape[:batched], *shape], dtype=dtype) for shape, dtype, _, _ in out]
    return add_kernel(p, [t for t, _, _ in inputs], results, description)


def product(p, a, b, batched=0, **options):
    """Returns 2ab in blocks of 128, which may overhang."""

    def body(b, _at, x, out, _scratch):
        b("add_.Tensor", out[0], b("mul.Scalar", b("matmul", *x), 2.0))

    (m, k), n, side = a.shape[batched:], b.shape[-1], [128, 128]
    grid = [-(-size // 128) for size in (m, n, k)]
    inputs = [(a, side, [0, 2]), (b, side, [2, 1])]
    return blocked(p, body, inputs, grid, [([m, n], F32, side, [0, 1])], batched=batched, **options)[0]


def small_integers(*shape, dtype=F32):
    return torch.randint(-4, 5, shape).to(dtype)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("dtype", [F32, BF16])
def test_a_product_has_the_grid_that_it_would_in_pallas(driver, dtype):
    a, b, p = small_integers(200, 300, dtype=dtype), small_integers(300, 130, dtype=dtype), Program()
    (got,), (kernel,) = evaluate(driver, p, [product(p, a, b)], precision="medium")
    torch.testing.assert_close(got, 2 * a.float() @ b.float(), rtol=0.01 * (dtype == BF16), atol=4.0 * (dtype == BF16))
    assert (kernel.grid, kernel.parallel) == ([2, 2, 3], 2)


@pytest.mark.parametrize("precision", ["medium", "high", "highest"])
def test_each_precision(driver, precision):
    """Mosaic has no three passes, so high is as good as highest."""
    p, tolerance = Program(), {"rtol": 0, "atol": 2e-3 if precision == "high" else 1e-4}
    evaluate(driver, p, [product(p, torch.randn(128, 256), torch.randn(256, 128))], tolerance, precision=precision)


@pytest.mark.parametrize("seed", range(3))
def test_any_steps_may_be_skipped(driver, seed):
    r, p = random.Random(seed), Program()
    gone = [r.sample(range(3), r.randrange(3)) for _ in range(2)]
    rules = [lambda at: r.random() < 0.4, lambda at: at[1] in gone[0] and at[2] in gone[1], lambda at: at[0] < at[1]]
    skip = [at for at in itertools.product(range(3), repeat=3) if rules[seed](at)]
    a, b = small_integers(2, 300, 384), small_integers(2, 384, 260)
    evaluate(driver, p, [product(p, a, b, batched=1, skip=skip)])


def test_scratch_positions_and_results_of_several_dtypes(driver):
    def body(b, at, x, out, scratch):
        b("copy_", scratch[0], b("minimum", scratch[0], b("amin", b("mul.Tensor", x[0], x[1]), [1])))
        b("add_.Tensor", scratch[1], b("add.Tensor", b("mul.Scalar", at[0], 1 << 24), at[1]))
        b("copy_", out[0], scratch[0])
        b("copy_", out[1], b("add.Tensor", b("arange", 128), scratch[1]))
        b("copy_", out[2], b("gt.Scalar", scratch[0], -2))

    p, row = Program(), ([128], [0])
    inputs = [(torch.randn(300, 200), [128, 128], [0, 1]), (torch.tensor(1.5), [], [])]
    out = [([300], dtype, *row) for dtype in (BF16, I32, torch.bool)]
    evaluate(driver, p, blocked(p, body, inputs, [3, 2], out, [([128], F32, 9), ([], torch.int64, -3)]))


UNARY = """abs neg floor ceil round trunc sign sqrt rsqrt exp exp2 expm1 log log1p log2 tanh sin cos tan atan sinh erf
    sigmoid relu silu gelu elu softplus mish hardswish leaky_relu reciprocal square isnan isinf logical_not"""
BINARY = """add.Tensor sub.Tensor mul.Tensor maximum minimum eq.Tensor ne.Tensor lt.Tensor le.Tensor gt.Tensor ge.Tensor
    logical_and logical_or logical_xor"""
OF_FLOATS = "div.Tensor fmod.Tensor remainder.Tensor pow.Tensor_Tensor atan2"
OF_INTEGERS = "bitwise_and.Tensor bitwise_or.Tensor bitwise_xor.Tensor __lshift__.Tensor __rshift__.Tensor"


@pytest.mark.parametrize("dtype", [F32, BF16])
def test_elementwise_ops_of_floats(driver, dtype):
    def f(b, x, y):
        return [b(op, x) for op in UNARY.split()] + [b(op, x, y) for op in (BINARY + " " + OF_FLOATS).split()]

    p, x, y = Program(), torch.randn(8, 20) * 2, torch.randn(20)
    x[0, :7] = torch.tensor([0, -0.0, torch.inf, -torch.inf, torch.nan, 1e-6, 2.5])
    evaluate(driver, p, unblocked(p, f, x.to(dtype), y.to(dtype)))


@pytest.mark.parametrize("dtype", [I32, torch.int16, torch.int8, torch.uint8])
def test_elementwise_ops_of_integers_wrap(driver, dtype):
    def f(b, x, y):
        results = [b(op, x, y) for op in (BINARY + " " + OF_INTEGERS).split()] + [b("neg", x), b("abs", x)]
        odd = b("bitwise_or.Scalar", y, 1)
        results += [b("floor_divide", x, odd), b("remainder.Tensor", x, odd), b("amax", x, [0]), b("amin", x, [1])]
        return [*results, b("_to_copy", b("sum", x), dtype=I32)]

    p = Program()
    x, y = torch.randint(-(1 << 20), 1 << 20, (9, 50)).to(dtype), torch.arange(-5, 45).to(dtype)
    evaluate(driver, p, unblocked(p, f, x, y))


def test_conversions(driver):
    def f(b, *blocks):
        return [b("_to_copy", x, dtype=to) for x in blocks for to in (F32, BF16, I32, torch.int8, torch.bool)]

    dtypes = [F32, BF16, torch.float16, torch.float8_e4m3fn, I32, torch.int16, torch.uint8, torch.bool]
    p, x = Program(), (torch.rand(3, 40) * 100 - 20).clamp(min=0)
    evaluate(driver, p, unblocked(p, f, *(x.to(dtype) for dtype in dtypes)))


def test_layers(driver):
    def f(b, x, w):
        rotated = b("cat", [b("neg", b("slice.Tensor", x, 1, 16)), b("slice.Tensor", x, 1, 0, 16)], 1)
        written = b("clone", x)
        b("copy_", b("slice.Tensor", written, 0, 2, 5), w)
        cube = b("view", x, [2, 2, 4, 32])
        results = [b("softmax.int", x, 1), b("log_softmax.int", x, 0), b("layer_norm", x, [32], w, w), b("tril", x)]
        results += [b("rms_norm", x, [32], w), b("logsumexp", x, [1]), b("var.dim", x, [0]), b("mean", x), rotated]
        results += [b("mv", x, w), b("dot", w, w), b("outer", w, w), b("matmul", b("t", x), x), written]
        results += [b("matmul", cube, b("transpose.int", cube, 2, 3)), b("any.dim", b("gt.Scalar", x, 2), 1)]
        return [*results, b("_to_copy", b("argmax", x, 1), dtype=I32), b("clamp", x, -1, 1), b("linear", x, x)]

    p = Program()
    want = unblocked(p, f, torch.randn(16, 32), torch.randn(32))
    torch.testing.assert_close(evaluate(driver, p, want)[0], want)


def random_rearrangement(b, r, values):
    x = r.choice(values)
    dim = r.randrange(x.dim()) if x.dim() else None
    match r.randrange(9) if x.dim() else 0:
        case 0 if x.dim() < 4:
            return b("unsqueeze", x, r.randrange(x.dim() + 1))
        case 1:
            return b("permute", x, r.sample(range(x.dim()), x.dim()))
        case 2:
            return b(r.choice(["sum.dim_IntList", "amax"]), x, r.sample(range(x.dim()), dim + 1), r.random() < 0.5)
        case 3:
            return b("expand", x, [r.choice([1, 3]) if n == 1 else n for n in x.shape])
        case 4:
            return b("select.int", x, dim, r.randrange(x.shape[dim]))
        case 5:
            return b("reshape", x, r.choice([[-1], [-1, 1], [x.shape[dim], -1]]))
        case 6:
            return b("cat", [x, b("neg", x)], dim)
        case 7:
            counted = b("view", b("arange", x.shape[dim]), [-1] + [1] * (x.dim() - 1 - dim))
            return b("where.self", b("gt.Scalar", counted, 0), x, b("add.Tensor", x, counted))
    return b("sub.Tensor", x, b("mul.Scalar", b("amin", x, [dim], True), 2))


@pytest.mark.parametrize("seed", range(8))
def test_random_rearrangements(driver, seed):
    def f(b, *values):
        r, values = random.Random(seed), list(values)
        for _ in range(24):
            values.append(random_rearrangement(b, r, values[-6:]))
        return values[3:]

    p = Program()
    want = unblocked(p, f, small_integers(2, 3, 4), small_integers(5), small_integers(3, 1))
    torch.testing.assert_close(evaluate(driver, p, want)[0], want, rtol=0, atol=0)


def attention(p, rows, cols, causal, window=0, segments=False, dtype=F32, batch=1):
    """Returns attention with grouped queries, and its three gradients."""
    shapes = [(batch, 4, rows, 16), (batch, 2, cols, 16), (batch, 2, cols, 8)]
    leaves, numbers = [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes], []
    if segments:
        numbers = [torch.randint(0, 4 + i, (batch, n)).sort().values + i for i, n in enumerate((rows, cols))]
    y = p.flash(*leaves, causal, window, *numbers[: 1 if rows == cols else 2])
    return [y, *p.gradients(p("sum", p("mul.Tensor", y, torch.randn_like(y))), leaves)]


@pytest.mark.parametrize(
    "shape",
    [
        {"rows": 1, "cols": 5, "causal": False},
        {"rows": 300, "cols": 530, "causal": False},
        {"rows": 600, "cols": 600, "causal": True, "window": 200},
        {"rows": 300, "cols": 800, "causal": False, "window": 258},
        {"rows": 800, "cols": 100, "causal": False, "window": 1},  # in which most queries see nothing
        {"rows": 520, "cols": 520, "causal": True, "segments": True},
        {"rows": 300, "cols": 600, "causal": False, "window": 290, "segments": True},
    ],
    ids=lambda shape: "-".join(map(str, shape.values())),
)
def test_flash_attention_and_its_gradient(driver, shape):
    p = Program()
    want = attention(p, **shape)
    got, kernels = evaluate(driver, p, want)
    assert len(kernels) == 3
    torch.testing.assert_close(got, [t.detach() for t in want])


def test_flash_attention_in_bf16_multiplies_in_bf16(driver):
    p = Program()
    want = attention(p, 512, 512, True, dtype=BF16)
    _, kernels = evaluate(driver, p, want, {"rtol": 1.6e-2, "atol": 4e-3}, precision="medium")
    products = [line for k in kernels for line in k.text.splitlines() if "tpu.matmul" in line]
    assert len(products) == 9 and all(line.count("xbf16>") == 2 for line in products)
    assert not any("tpu.transpose" in k.text for k in kernels)
    # A loop over the three blocks of the triangle, inside or around one over the two heads that share a key.
    assert [(k.grid, k.parallel) for k in kernels] == [([1, 2, 2, 3], 3), ([1, 2, 2, 3], 3), ([1, 2, 3, 2], 2)]


@pytest.mark.parametrize("shardy", [False, True])
def test_each_device_of_a_mesh_runs_its_part_of_the_batch(driver, shardy):
    batches = []
    for seed in (1, 3, 5):
        p = Program()
        a, b = small_integers(5, 2, 130, 20), small_integers(5, 2, 20, 30)
        (got,), (kernel,) = evaluate(driver, p, [product(p, a, b, batched=2)], sharded=seed, shardy=shardy)
        torch.testing.assert_close(got, 2 * a @ b)
        batches.append(kernel.grid[:2])
    assert batches == [[5, 2], [5, 1], [2, 2]]  # whole, and split unevenly along each dimension


@pytest.mark.parametrize("shardy", [False, True])
def test_flash_attention_on_a_mesh(driver, shardy):
    p = Program()
    want = attention(p, 40, 40, True, window=9, segments=True, batch=3)
    got, kernels = evaluate(driver, p, want, sharded=3, shardy=shardy)
    torch.testing.assert_close(got, [t.detach() for t in want])
    assert all(k.grid[:2] != [3, 2] for k in kernels)


def call_of(text):
    """Returns a module's one kernel, and the types that it is called with."""
    with mosaic_reader.context():
        module = ir.Module.parse(text)
        (call,) = mosaic_reader.kernel_calls(module)
        return mosaic_reader.Kernel(call), [str(x.type) for x in call.operands]


def sums_by_table(p, x, rows, count):
    """A row has a block of the result, one of x and a factor. It returns the sums that PyTorch gives."""
    body = Body()
    at, (block,) = body.given("at", [torch.tensor(0) for _ in range(3)]), body.given("in", [x[0, :32]])
    (out,) = body.given("out", [torch.zeros(32, 128)])
    body("add_.Tensor", out, body("mul.Tensor", body("to.dtype", block, F32), at[2]))
    want = torch.zeros(len(x), 3, 32, 128)
    for to, source, factor in rows[:count]:
        want[:, min(to, 2)] += factor * x.float().unflatten(1, (-1, 32))[:, min(max(source, 0), 4)]
    description = {
        "in": [{"block": [32, 128], "axes": [1, -1]}],
        "out": [{"shape": [96, 128], "dtype": "f32", "block": [32, 128], "axes": [0, -1]}],
    }
    description.update(batched=1, count=count, body=body.steps)
    return add_kernel(p, [x, torch.tensor(rows, dtype=I32)], [want.flatten(1, 2)], description)[0]


ROWS = [[7, 4, 1], [2, -3, 3], [0, 99, -1], [0, 1, 2], [1, 1, 1]]


@pytest.mark.parametrize(("count", "sharded", "shardy"), [(5, 0, False), (0, 0, False), (3, 3, False), (3, 5, True)])
def test_steps_from_a_table(driver, count, sharded, shardy):
    p = Program()
    want = sums_by_table(p, small_integers(4, 160, 128), ROWS, count)
    (got,), _ = evaluate(driver, p, [want], sharded=sharded, shardy=shardy)
    torch.testing.assert_close(got, want)


def test_a_table_is_prefetched_and_fp8_is_loaded_as_in_pallas(driver):
    def body(table, x, out):
        out[...] += x[...].astype(jnp.float32) * table[3 * pl.program_id(1) + 2]

    def sums(count, table, x):
        blocks = [pl.BlockSpec((1, 32, 128), lambda b, i, table, c=c: (b, table[3 * i + c], 0)) for c in (0, 1)]
        spec = pltpu.PrefetchScalarGridSpec(1, (2, count), [blocks[1]], blocks[0])
        return pl.pallas_call(body, jax.ShapeDtypeStruct((2, 96, 128), jnp.float32), grid_spec=spec)(table, x)

    p, x = Program(), small_integers(2, 160, 128).to(torch.float8_e4m3fn)
    want = sums_by_table(p, x, ROWS, 4)
    torch.testing.assert_close(evaluate(driver, p, [want])[0][0], want)
    p = Program()
    ours, our_operands = call_of(module_for_tpu(driver, p, [sums_by_table(p, x, ROWS, 4)])[0])
    theirs, operands = call_of(exported_for_tpu(sums, np.int32(4), np.ravel(np.int32(ROWS)), to_numpy(x)).mlir_module())
    assert (ours.grid, ours.prefetched, our_operands) == (theirs.grid, theirs.prefetched, operands)
    assert all("arith.extf" in k.text and "xf8E4M3FN> to vector" in k.text for k in (ours, theirs))


SIZES = {"vocab_size": 50, "hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
SINKS = {"model_type": "gpt_oss", "num_key_value_heads": 2, "head_dim": 64, "sliding_window": 40}
LATENT = {"model_type": "deepseek_v2", "kv_lora_rank": 128, "q_lora_rank": None, "first_k_dense_replace": 2}
CAPPED = {"model_type": "gemma2", "num_key_value_heads": 1, "head_dim": 128, "sliding_window": 40}


@pytest.mark.parametrize(
    ("config", "dtype"),
    [(SINKS | {"num_local_experts": 4}, "s8"), (LATENT | {"num_experts_per_tok": 2}, "f8e4m3fn"), (CAPPED, "bf16")],
    ids=["sinks", "latent", "capped"],
)
def test_paged_attention_gives_what_its_plain_loop_does(driver, tmp_path, config, dtype):
    """The step has three sequences and a row of padding. Its weights and its pages are random."""
    (tmp_path / "config.json").write_text(json.dumps(SIZES | config | {"dtype": "float32"}))
    filled, tokens, random_numbers = 110, 25, np.random.default_rng(0)
    places = np.int32([[filled, tokens, 0, *pages] for pages in [(5, 2, 9), (1, 3, 4), (5, 7, 6)]] + [[0] * 6])
    step = {"op": "prefill", "args": [str(tmp_path), {"dtype": dtype}, 192, 3, filled, tokens]}
    request = {"settings": {"mode": "fuse", "precision": "highest", "devices": "1"}, "steps": [step], "hlo": True}
    (loop,), (mosaic,) = (driver.ask(request | {"tpu": tpu})["modules"] for tpu in (False, True))
    assert "stablehlo.while" not in mosaic["text"] and forms(mosaic["text"]) <= pallas_forms()

    def argument(given, t):
        if not isinstance(given, str):
            return to_numpy(decode(given))
        if mosaic_reader.dtype_of(t) == np.int32:
            return places.ravel() if t.shape == [places.size] else random_numbers.integers(50, size=t.shape, dtype="i4")
        spread = 2 if str(t.element_type) == "i8" else 0.3
        return random_numbers.normal(0, spread, t.shape).astype(mosaic_reader.dtype_of(t))

    with mosaic_reader.context():
        module = ir.Module.parse(loop["text"])
        (main,) = (op for op in module.body.operations if op.operation.name == "func.func")
        arguments = [argument(given, x.type) for given, x in zip(loop["args"], main.arguments, strict=True)]
    (want, _), (got, kernels) = mosaic_reader.run(loop["text"], arguments), mosaic_reader.run(mosaic["text"], arguments)
    assert len(kernels) == 2 and all(k.grid[-1] == mosaic_reader.DYNAMIC for k in kernels)
    (logits,) = (i for i, x in enumerate(want) if x.shape == (4, 50))
    assert np.isfinite(want[logits]).all() and want[logits][:3].std(0).min() > 0
    np.testing.assert_allclose(got[logits], want[logits], atol=1e-3 * np.abs(want[logits]).max())


def pallas_takes(shape, block):
    def copy(x, out):
        out[...] = x[...]

    spec = pl.BlockSpec(block, lambda i: (0,) * len(block))
    array = jax.ShapeDtypeStruct(shape, jnp.float32)
    try:
        exported_for_tpu(pl.pallas_call(copy, array, grid=(1,), in_specs=[spec], out_specs=spec), array)
    except ValueError as refusal:
        assert "divisible by 8 and 128" in str(refusal)
        return False
    return True


def test_a_block_that_pallas_refuses_keeps_the_loop(driver):
    taken = []
    for block in [(2, 8, 128), (1, 20, 200), (3, 24, 256), (1, 4, 128), (2, 8, 64), (1, 1, 200), (1, 20, 100)]:
        p, shape, corner = Program(), [3, 20, 200], (list(block), [-1] * 3)
        inputs, out = [(torch.randn(shape), *corner)], [(shape, F32, *corner)]
        results = blocked(p, lambda b, _, x, y, __: b("copy_", y[0], x[0]), inputs, [], out)
        taken.append(pallas_takes(shape, block))
        text, *_ = module_for_tpu(driver, p, results)
        assert ("tpu_custom_call" in text, "stablehlo.while" in text) == (taken[-1], not taken[-1]), block
        if taken[-1]:
            evaluate(driver, p, results)
    assert set(taken) == {False, True}


def session(gotpu, source, *flags, cwd=None):
    return subprocess.run([gotpu, *flags], input=source, capture_output=True, text=True, cwd=cwd, check=False)


TWO_KERNELS = """
    %mode fuse
    func twice(x *tensor.Tensor, rows int) *tensor.Tensor {
        b := tensor.Block{Shape: []int{rows, 128}}
        return tensor.Kernel{
            Name: fmt.Sprint("twice", rows), Grid: []int{16 / rows}, In: []tensor.Block{b},
            Out: []tensor.Output{{Shape: x.Shape(), Block: b}},
            Body: func(s tensor.Step) { s.Out[0].CopyInPlace(s.In[0].Mul(2)) },
        }.Call(x)[0]
    }
    y := twice(twice(twice(tensor.Ones(16, 128), 8), 4), 4)
    %hlo --json
    %hlo --for tpu --json
    %hlo --for tpu
"""


@pytest.mark.parametrize("backend", ["emulated", "dry", "xla"])
def test_any_backend_shows_what_a_tpu_is_sent(gotpu, backend):
    done = session(gotpu, TWO_KERNELS, "--backend", backend)
    assert done.returncode == 0, done.stderr
    why = "input 0, f32[16,128], has blocks of [4 128], whose last size but one must be 16 or a multiple of 8"
    (warning,) = (line for line in done.stderr.splitlines() if "plain loop" in line)
    assert '"twice4"' in warning and why in warning

    own, end = json.JSONDecoder().raw_decode(done.stdout)
    rest = done.stdout[end:].lstrip()
    for_tpu, end = json.JSONDecoder().raw_decode(rest)
    (own,), (module,), shown = own["modules"], for_tpu["modules"], rest[end:]
    assert "tpu_custom_call" not in own["text"] and "kernels" not in own
    assert [(k["name"], k.get("refusal")) for k in module["kernels"]] == [("twice8", None), ("twice4", why)]
    assert all(f"// {line}\n" in shown for line in module["kernels"][0]["mosaic"].splitlines()) and why in shown
    assert forms(shown) == forms(module["text"]) != set()


def scaled_sine(interpret):
    """Returns a Pallas kernel with a gradient that is another. It has an integer argument and an integer result."""

    def call(body, results, *arguments):
        like = jax.ShapeDtypeStruct(arguments[0].shape, jnp.float32)
        return pl.pallas_call(body, [like] * results, interpret=interpret)(*arguments)

    def forward(x, w, y):
        y[...] = jnp.sin(x[...]) * w[...]

    def backward(x, w, g, dx, dw):
        dx[...], dw[...] = jnp.cos(x[...]) * w[...] * g[...], jnp.sin(x[...]) * g[...]

    @jax.custom_vjp
    def sine(x, w):
        return call(forward, 1, x, w)[0]

    sine.defvjp(lambda x, w: (sine(x, w), (x, w)), lambda saved, g: tuple(call(backward, 2, *saved, g)))
    return lambda bias, n, x, w: (n + 1, sine(x, w) + bias, 3 * x)


CALLS_PALLAS = """
    func read(name string) *tensor.StableHLO {
        text, _ := os.ReadFile(name)
        m, err := tensor.ParseStableHLO(string(text))
        if err != nil { panic(err) }
        return m
    }
    f, err := read("f.mlir").WithGradient(read("vjp.mlir"))
    if err != nil { panic(err) }
    x := tensor.Arange(1024.0).Reshape(8, 128).Div(100).RequireGrad()
    w, bias := x.Detach().Cos().RequireGrad(), tensor.Ones(128).RequireGrad()
    f.Call(bias, tensor.Full(2).Cast(tensor.Int32), x.Mul(2), w)[1].Square().Sum().Backward()
    _ = json.NewEncoder(os.Stdout).Encode([]any{bias.Grad().Float64s(), x.Grad().Float64s(), w.Grad().Float64s()})
"""


def save_with_gradient(folder, f, platform):
    block = np.zeros((8, 128), np.float32)
    with jax.enable_x64(False):
        export = jax.export.export(jax.jit(f, keep_unused=True), platforms=[platform])
        exported = export(block[0], np.int32(0), block, block)
        (folder / "f.mlir").write_text(exported.mlir_module())
        (folder / "vjp.mlir").write_text(exported.vjp().mlir_module())
        return exported.vjp()


@pytest.mark.parametrize("mode", ["strict", "fuse"])
def test_a_pallas_kernel_from_jax_has_a_gradient(gotpu, tmp_path, mode):
    vjp = save_with_gradient(tmp_path, scaled_sine(interpret=True), "cpu")
    assert len(vjp.module_kept_var_idx) < len(vjp.in_avals)  # JAX drops the arguments that it does not read
    done = session(gotpu, CALLS_PALLAS, "--backend", "xla", "--mode", mode, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    x = (torch.arange(1024.0).reshape(8, 128) / 100).requires_grad_()
    w, bias = x.detach().cos().requires_grad_(), torch.ones(128, requires_grad=True)
    ((2 * x).sin() * w + bias).square().sum().backward()
    for got, leaf in zip(json.loads(done.stdout.splitlines()[-1]), (bias, x, w), strict=True):
        torch.testing.assert_close(torch.tensor(got), leaf.grad.flatten(), rtol=1e-5, atol=2e-5)


def test_a_pallas_kernel_for_a_tpu_is_read_anywhere_and_needs_one_to_run(gotpu, tmp_path):
    save_with_gradient(tmp_path, scaled_sine(interpret=False), "tpu")
    done = session(gotpu, CALLS_PALLAS, "--backend", "xla", cwd=tmp_path)
    assert done.returncode != 0 and "has a Pallas kernel for a TPU" in done.stderr and "interpret=True" in done.stderr
