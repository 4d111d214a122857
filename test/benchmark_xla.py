"""Times a compiled training step on the xla backend beside jax.jit, in turns. Run it with `test/run bench`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

ROUNDS, STEPS, TARGET = 15, 20, 1.2
BATCH, SIZES = 256, (784, 1024, 1024, 10)

SETUP = f"""
%backend xla
net := nn.Sequential{{
    nn.NewLinear({SIZES[0]}, {SIZES[1]}), nn.ReLU{{}}, nn.NewLinear({SIZES[1]}, {SIZES[2]}), nn.ReLU{{}},
    nn.NewLinear({SIZES[2]}, {SIZES[3]}),
}}
opt := optim.NewAdamW(nn.Parameters(net), 1e-3)
x, labels := tensor.Randn({BATCH}, {SIZES[0]}), tensor.RandInt(0, {SIZES[3]}, {BATCH})
step := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {{
    opt.ZeroGrad()
    loss := nn.CrossEntropy(net.Forward(in[0]), in[1])
    loss.Backward()
    opt.Step()
    opt.ZeroGrad()
    return []*tensor.Tensor{{loss}}
}})
func measure() {{
    start := time.Now()
    for range {STEPS} {{
        step.Call(x, labels)
    }}
    tpu.Synchronize()
    fmt.Println(time.Since(start).Seconds() / {STEPS})
}}
"""


def rounded(x: Any) -> Any:
    return jax.lax.reduce_precision(x, 8, 7)


# On the CPU plugin gotpu rounds each product's operands to bf16, as a TPU would, so the same step in JAX must too.
medium = jax.custom_vjp(lambda x, w: rounded(x) @ rounded(w).T)
medium.defvjp(
    lambda x, w: (medium(x, w), (x, w)),
    lambda saved, g: (rounded(g) @ rounded(saved[1]), rounded(g).T @ rounded(saved[0])),
)
# jaxlib's XLA is newer than the plugin's, and multiplies with YNNPACK where that has only Eigen.
WITH_EIGEN = {"xla_cpu_experimental_ynn_fusion_type": ""}
STEPS_IN_JAX: dict[str, tuple[Any, dict[str, Any]]] = {
    "the same step": (medium, {}),
    "the same step with the plugin's matmul": (medium, WITH_EIGEN),
    "a step that does not round": (lambda x, w: x @ w.T, {}),
}


def loss_of(weights: Any, x: Any, labels: Any, product: Any) -> Any:
    for w, b in weights[:-1]:
        x = jax.nn.relu(product(x, w) + b)
    scores = jax.nn.log_softmax(product(x, weights[-1][0]) + weights[-1][1])
    return -jnp.take_along_axis(scores, labels[:, None], 1).mean()


def adamw(state: Any, x: Any, labels: Any, product: Any) -> Any:
    weights, m, v, t = state
    loss, grads = jax.value_and_grad(loss_of)(weights, x, labels, product)
    m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, grads)
    v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, grads)
    rate, scale = 1e-3 / (1 - 0.9**t), jnp.sqrt(1 - 0.999**t)
    weights = jax.tree.map(lambda w, m, v: w * (1 - 1e-5) - rate * m / (jnp.sqrt(v) / scale + 1e-8), weights, m, v)
    return (weights, m, v, t + 1), loss


def main() -> int:
    key = jax.random.key(0)
    steps = {
        name: jax.jit(partial(adamw, product=product), donate_argnums=0, compiler_options=options)
        for name, (product, options) in STEPS_IN_JAX.items()
    }
    weights = [(jax.random.normal(key, (n, k)) / k**0.5, jnp.zeros(n)) for k, n in zip(SIZES, SIZES[1:], strict=False)]
    state = (weights, jax.tree.map(jnp.zeros_like, weights), jax.tree.map(jnp.zeros_like, weights), jnp.float32(1))
    x, labels = jax.random.normal(key, (BATCH, SIZES[0])), jax.random.randint(key, (BATCH,), 0, SIZES[-1])
    ours: list[float] = []
    theirs: dict[str, list[float]] = {name: [] for name in steps}
    with tempfile.TemporaryDirectory() as folder:
        binary = Path(folder) / "gotpu"
        subprocess.run(["go", "build", "-o", binary, "./cmd/gotpu"], cwd=Path(__file__).parent.parent, check=True)
        env = {**os.environ, "GOTPU_CACHE_SHARED": "off", "GOTPU_CACHE_REMOTE": "off", "GOTPU_CACHE_SECRET": "x" * 16}
        with subprocess.Popen([binary], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env) as repl:
            assert repl.stdin and repl.stdout
            print(SETUP, file=repl.stdin, flush=True)
            for _ in range(1 + ROUNDS):  # of which the first compiles
                print("measure()", file=repl.stdin, flush=True)
                ours.append(float(repl.stdout.readline()))
                for name, step in steps.items():
                    start = time.perf_counter()
                    for _ in range(STEPS):
                        state, _ = step(state, x, labels)
                    jax.block_until_ready(state)
                    theirs[name].append((time.perf_counter() - start) / STEPS)
    print(f"gotpu on XLA: {1000 * statistics.median(ours[1:]):.2f} ms a step")
    ratios = {}
    for name, times in theirs.items():
        ratios[name] = statistics.median(a / b for a, b in zip(ours[1:], times[1:], strict=True))
        print(f"jax.jit, {name}: {1000 * statistics.median(times[1:]):.2f} ms; gotpu takes {ratios[name]:.2f} of that")
    return 0 if ratios["the same step"] <= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
