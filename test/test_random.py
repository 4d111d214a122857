"""Random numbers are jax.random's bits on both backends, and take no 64-bit arithmetic."""

import json
import re
import subprocess

import jax
import numpy as np
import pytest
from scipy import stats

SEED = 7
PRINT = "func show(t *tensor.Tensor) { _ = json.NewEncoder(os.Stdout).Encode(t.Float64s()) }\n"


def run(gotpu, source, *flags):
    done = subprocess.run([gotpu, *flags], input=source, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def shown(gotpu, source, *flags):
    """Returns each tensor that the source shows."""
    lines = run(gotpu, f"{PRINT}tensor.Seed({SEED})\n{source}", *flags).splitlines()
    return [np.array(json.loads(line)) for line in lines]


def split_mix(key, counter):
    z = (key + counter * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def jax_uniform(draw, shape):
    """Returns the numbers that the manual promises for a draw, counting from 1."""
    words = np.array(divmod(split_mix(split_mix(SEED, 1), draw), 2**32), np.uint32)
    bits = np.asarray(jax.random.bits(jax.random.wrap_key_data(words, impl="threefry2x32"), shape, np.uint32))
    return (bits.view(np.int32) >> 8).flatten() / 2**24 + 0.5


@pytest.mark.parametrize("backend", ["emulated", "xla"])
def test_the_bits_are_jaxs(gotpu, backend):
    source = """
        show(tensor.Rand())
        show(tensor.Rand(3, 67, 31))
        f := tensor.Compile(func(x []*tensor.Tensor) []*tensor.Tensor {
            return []*tensor.Tensor{x[0].Add(tensor.Rand(5, 9))}
        })
        for range 3 { show(f.Call(tensor.Zeros(5, 9))[0]) }
    """
    shapes = [(), (3, 67, 31), (5, 9), (5, 9), (5, 9)]
    for draw, (got, shape) in enumerate(zip(shown(gotpu, source, "--backend", backend), shapes, strict=True), 1):
        np.testing.assert_array_equal(got, jax_uniform(draw, shape))


def test_what_is_made_of_the_bits_is_uniform_and_the_same_on_xla(gotpu):
    # A plain remainder of 31 bits would give the lowest third of the second range twice as often.
    ranges = [(-3, 7), (0, 3 * 2**29), (-(2**31), -(2**31) + 10), (2**40, 2**40 + 10), (-(2**50), 2**50)]
    source = "".join(f"show(tensor.RandInt({low}, {high}, 20000))\n" for low, high in ranges)
    source += """
        show(tensor.Call("rand", []int{20000}, tensor.Kw{"dtype": tensor.Float64})[0])
        show(tensor.RandPerm(20000))
    """
    emulated, xla = (shown(gotpu, source, "--backend", backend) for backend in ("emulated", "xla"))
    np.testing.assert_array_equal(emulated, xla)
    for sample, (low, high) in zip(emulated[:-1], [*ranges, (0, 1)], strict=True):
        assert low <= sample.min() and sample.max() < high
        assert stats.chisquare(np.bincount(((sample - low) * 10 // (high - low)).astype(int))).pvalue > 1e-4
    fine, order = emulated[-2:]
    assert (fine * 2**53 % 2 == 1).mean() == pytest.approx(0.5, abs=0.02)
    assert sorted(order) == list(range(20000))


@pytest.mark.parametrize("backend", ["emulated", "xla"])
def test_sampling_follows_weights_whose_sum_overflows(gotpu, backend):
    source = """
        w := tensor.From([]float32{0, 1e38, 0, 3e38, 2e38, 0})
        show(w.Multinomial(6000, true))
        show(w.Expand(6000, 6).Multinomial(1, true))
    """
    samples = shown(gotpu, source, "--backend", backend)
    assert len(samples) == 2
    for sample in samples:
        classes, counts = np.unique(sample, return_counts=True)
        assert classes.tolist() == [1, 3, 4]
        assert stats.chisquare(counts, [1000, 3000, 2000]).pvalue > 1e-4


def test_drawing_takes_no_64_bit_arrays(gotpu):
    source = """%mode fuse
        w := tensor.Ones(37, 41)
        x, n := func() (*tensor.Tensor, *tensor.Tensor) {
            noisy := tensor.Call("dropout", tensor.Randn(37, 41).Add(tensor.Rand(37, 41)), 0.5, true)[0]
            counts := tensor.Call("randint", 1000, []int{37, 41}, tensor.Kw{"dtype": tensor.Int32})[0]
            return noisy.Add(counts), w.Multinomial(1, true)
        }()
%hlo
    """
    module = run(gotpu, source)
    assert "stablehlo.shift_right_logical" in module
    assert not re.findall(r"tensor<37x41x[if]64>", module)
