"""JAX is the judge of what a TPU should be sent: each step is written in both, and JAX exports its own for `tpu`.

Neither side computes anything. gotpu runs on the dry backend, and JAX traces shapes.
"""

import json
import subprocess
from functools import partial

import jax
import jax.numpy as jnp
import pytest

from modules import census

VOCABULARY, HIDDEN, INNER, LAYERS, HEADS, KV_HEADS = 32000, 1024, 2816, 2, 8, 2
BATCH, LENGTH, PAGE, HEAD = 8, 512, 64, HIDDEN // HEADS
CONFIG = {
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "intermediate_size": INNER,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "max_position_embeddings": LENGTH,
}
LLAMA = """
config, _ := model.ReadConfig(".")
lm, _ := model.NewLanguageModel(config, tensor.Float32)
"""


def ours(gotpu, folder, setup, call):
    """Returns the census of a compiled function's third call, which is a replay, and is one module."""
    (folder / "config.json").write_text(json.dumps(CONFIG))
    source = "\n".join([setup, *[f"_ = {call}"] * 3, "%hlo --for tpu --json"])
    done = subprocess.run(
        [gotpu, "--backend", "dry"], input=source, capture_output=True, text=True, cwd=folder, check=False
    )
    assert done.returncode == 0 and not done.stderr, done.stderr
    (module,) = json.loads(done.stdout[done.stdout.index("{") :])["modules"]
    return census(module["text"])


def theirs(step, *arguments):
    with jax.enable_x64(False):
        return census(jax.export.export(jax.jit(step), platforms=["tpu"])(*arguments).mlir_module())


def f32(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def i32(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.int32)


def assert_no_worse(got, want):
    assert got.indices <= want.indices and got.index_types <= {"i32"}
    assert got.ops["while"] == want.ops["while"] == 0
    assert got.ops["sort"] <= want.ops["sort"]
    assert got.ops["dynamic_slice"] <= want.ops["dynamic_slice"]
    assert got.ops["dynamic_update_slice"] <= want.ops["dynamic_update_slice"]


def adamw(loss, weights, means, squares, rate, *batch):
    value, grads = jax.value_and_grad(loss)(weights, *batch)
    means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, grads)
    squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, grads)
    step = jax.tree.map(lambda w, m, v: w - rate * (m / (jnp.sqrt(v) + 1e-8) + 0.01 * w), weights, means, squares)
    return value, step, means, squares


def cross_entropy(scores, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(scores), labels[..., None], -1).mean()


def llama_weights():
    keys = KV_HEADS * HEAD
    sizes = {"q": (HIDDEN, HIDDEN), "k": (HIDDEN, keys), "v": (HIDDEN, keys), "o": (HIDDEN, HIDDEN)}
    sizes |= {"gate": (HIDDEN, INNER), "up": (HIDDEN, INNER), "down": (INNER, HIDDEN)}
    block = {name: f32(*size) for name, size in sizes.items()} | {"norm1": f32(HIDDEN), "norm2": f32(HIDDEN)}
    ends = {"embed": f32(VOCABULARY, HIDDEN), "norm": f32(HIDDEN), "head": f32(HIDDEN, VOCABULARY)}
    return ends | {"blocks": [block] * LAYERS}


def llama(weights, ids, start=0, cache=None):
    """Returns the logits, and the cache after these tokens."""

    def norm(x, scale):
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * scale

    def turn(x):
        angles = positions[:, None, None] * jnp.tile(1e4 ** (-jnp.arange(0, HEAD, 2) / HEAD), 2)
        first, second = jnp.split(x, 2, -1)
        return x * jnp.cos(angles) + jnp.concatenate([-second, first], -1) * jnp.sin(angles)

    x, positions, written = weights["embed"][ids], start + jnp.arange(ids.shape[1]), []
    for i, w in enumerate(weights["blocks"]):
        q, k, v = ((norm(x, w["norm1"]) @ w[name]).reshape(*ids.shape, -1, HEAD) for name in "qkv")
        q, k = turn(q), turn(k)
        if cache:
            update = partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=1)
            k, v = update(cache[i][0], k), update(cache[i][1], v)
            written.append((k, v))
        visible = jnp.arange(k.shape[1]) <= positions[:, None]
        x += jax.nn.dot_product_attention(q, k, v, mask=visible[None, None]).reshape(x.shape) @ w["o"]
        inner = norm(x, w["norm2"])
        x += (jax.nn.silu(inner @ w["gate"]) * (inner @ w["up"])) @ w["down"]
    return norm(x, weights["norm"]) @ weights["head"], written


def training(network, loss):
    return f"""
opt := optim.NewAdamW(nn.Parameters({network}), 1e-3)
step := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {{
    loss := {loss}
    loss.Backward()
    opt.Step()
    opt.ZeroGrad()
    return []*tensor.Tensor{{loss}}
}})
"""


def assert_64_bits_only_in_indices(got, want, dtype, count):
    """JAX has no Int64. Where gotpu is given indices of that dtype, nothing larger than those may have it."""
    assert want.wide == []
    assert [(op, size) for op, size in got.wide if dtype == "Int32" or size > count] == []


@pytest.mark.parametrize("dtype", ["Int32", "Int64"])
def test_a_llama_training_step(gotpu, tmp_path, dtype):
    def loss(weights, ids):
        return cross_entropy(llama(weights, ids)[0][:, :-1], ids[:, 1:])

    setup = LLAMA + training("lm", "lm.Loss(in[0], in[0])")
    got = ours(
        gotpu, tmp_path, setup + f"ids := tensor.Zeros({BATCH}, {LENGTH}).Cast(tensor.{dtype})", "step.Call(ids)"
    )
    want = theirs(partial(adamw, loss), *[llama_weights()] * 3, f32(), i32(BATCH, LENGTH))
    assert_no_worse(got, want)
    assert_64_bits_only_in_indices(got, want, dtype, BATCH * LENGTH)
    assert got.ops["gather"] == 2 and got.ops["scatter"] == 1


@pytest.mark.parametrize("tokens", [1, 32])
@pytest.mark.parametrize("dtype", ["Int32", "Int64"])
def test_a_decode_step(gotpu, tmp_path, dtype, tokens):
    def decode(weights, ids, start, cache):
        logits, cache = llama(weights, ids, start, cache)
        return logits[:, -1].argmax(-1), start + tokens, cache

    setup = f"""{LLAMA}
cache := lm.NewCache({BATCH}, {LENGTH})
step := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {{
    return []*tensor.Tensor{{lm.Next(in[0], cache).ArgMax(1).Cast(tensor.{dtype})}}
}})
ids := tensor.Zeros({BATCH}, {tokens}).Cast(tensor.{dtype})"""
    got = ours(gotpu, tmp_path, setup, "step.Call(ids)")
    cache = [(f32(BATCH, LENGTH, KV_HEADS, HEAD),) * 2] * LAYERS
    want = theirs(decode, llama_weights(), i32(BATCH, tokens), i32(), cache)
    # Pages add an index for each token, to find its slot and to write it in each layer, and a few to list each page.
    want.indices += tokens * (1 + LAYERS) + 4 * LENGTH // PAGE + 1
    assert_no_worse(got, want)
    assert_64_bits_only_in_indices(got, want, dtype, BATCH * tokens)
    assert got.ops["custom_call"] == LAYERS and got.ops["dynamic_update_slice"] + got.ops["scatter"] == LAYERS + 1


RESNET = """
func conv(in, out, size, stride int) nn.Module {
    options := nn.ConvOptions{Stride: stride, Padding: size / 2}
    return nn.Sequential{nn.NewConv2d(in, out, size, options), nn.NewBatchNorm(out)}
}
type Block struct{ Main, Shortcut nn.Module }
func (b *Block) Forward(x *tensor.Tensor) *tensor.Tensor { return b.Main.Forward(x).Add(b.Shortcut.Forward(x)).ReLU() }
net := nn.Sequential{
    conv(3, 64, 7, 2), nn.ReLU{}, nn.MaxPool2d{Size: 3, Stride: 2, Padding: 1},
    &Block{
        Main: nn.Sequential{conv(64, 128, 3, 2), nn.ReLU{}, conv(128, 128, 3, 1)},
        Shortcut: nn.Sequential{nn.AvgPool2d{Size: 2}, conv(64, 128, 1, 1)},
    },
    nn.AdaptiveAvgPool2d{Size: 1}, nn.Flatten{}, nn.NewLinear(128, 1000),
}
"""


def resnet(weights, x):
    def conv(x, w, stride):
        x = jax.lax.conv_general_dilated(x, w, (stride, stride), [(w.shape[-1] // 2,) * 2] * 2)
        return jax.nn.standardize(x, (0, 2, 3))

    x = jax.nn.relu(conv(x, weights[0], 2))
    x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 1, 3, 3), (1, 1, 2, 2), [(0, 0), (0, 0), (1, 1), (1, 1)])
    shortcut = conv(jax.lax.reduce_window(x, 0.0, jax.lax.add, (1, 1, 2, 2), (1, 1, 2, 2), "VALID") / 4, weights[3], 1)
    x = jax.nn.relu(conv(jax.nn.relu(conv(x, weights[1], 2)), weights[2], 1) + shortcut)
    return x.mean((2, 3)) @ weights[4]


@pytest.mark.parametrize("dtype", ["Int32", "Int64"])
def test_a_resnet_step(gotpu, tmp_path, dtype):
    def loss(weights, x, labels):
        return cross_entropy(resnet(weights, x), labels)

    setup = RESNET + training("net", "nn.CrossEntropy(net.Forward(in[0]), in[1])")
    setup += f"x, labels := tensor.Zeros({BATCH}, 3, 224, 224), tensor.Zeros({BATCH}).Cast(tensor.{dtype})"
    got = ours(gotpu, tmp_path, setup, "step.Call(x, labels)")
    weights = [f32(64, 3, 7, 7), f32(128, 64, 3, 3), f32(128, 128, 3, 3), f32(128, 64, 1, 1), f32(128, 1000)]
    want = theirs(partial(adamw, loss), *[weights] * 3, f32(), f32(BATCH, 3, 224, 224), i32(BATCH))
    assert_no_worse(got, want)
    assert_64_bits_only_in_indices(got, want, dtype, BATCH)
    assert got.ops["reduce_window"] == want.ops["reduce_window"]
    assert got.ops["select_and_scatter"] == want.ops["select_and_scatter"] == 1


def compiled(expression):
    return f"step := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {{ x := in[0]; return {expression} }})\n"


def test_a_sort_moves_its_values(gotpu, tmp_path):
    setup = compiled('tensor.Call("sort", x)') + f"x := tensor.Zeros({BATCH}, {VOCABULARY})"
    got = ours(gotpu, tmp_path, setup, "step.Call(x)")
    assert got.ops["sort"] == 1 and got.indices == 0
    assert got.wide == [("convert", BATCH * VOCABULARY)]


def test_top_k_does_not_sort(gotpu, tmp_path):
    setup = compiled('tensor.Call("topk", x, 50)') + f"x := tensor.Zeros({BATCH}, {VOCABULARY})"
    got = ours(gotpu, tmp_path, setup, "step.Call(x)")
    assert got.ops["top_k"] == 1 and got.ops["sort"] == 0
    assert got.wide == [("convert", BATCH * 50)]


@pytest.mark.parametrize(
    ("op", "indices"),
    [
        ('"upsample_nearest2d", x, []int{128, 128}', 0),
        ('"upsample_nearest2d", x, []int{96, 96}', 2 * 96),
        ('"upsample_bilinear2d", x, []int{128, 128}, false', 4 * 128),
    ],
)
def test_upsampling_has_no_index_for_each_element(gotpu, tmp_path, op, indices):
    got = ours(gotpu, tmp_path, compiled(f"tensor.Call({op})") + "x := tensor.Zeros(8, 32, 64, 64)", "step.Call(x)")
    assert got.indices == indices and got.wide == []
