"""Calls that OpInfo's samples do not lead to: other overloads, special values, mixed dtypes and long loops."""

import itertools
import math

import torch

from opinfo import Call, runs
from programs import overload

F32, BF16, F16, F64, C64 = torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.complex64
I64, I32, U8, I8, BOOL = torch.int64, torch.int32, torch.uint8, torch.int8, torch.bool
FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2]


def t(*shape, dtype=F32, low=-3):
    if dtype.is_floating_point or dtype.is_complex:
        return (torch.rand(shape, dtype=C64 if dtype.is_complex else F64) * (3 - low) + low).to(dtype)
    return torch.randint(0 if dtype in (U8, BOOL) else math.ceil(low), 2 if dtype == BOOL else 4, shape).to(dtype)


def index(size, *shape):
    return torch.randint(0, size, shape)


def special():
    values = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, math.inf, -math.inf, math.nan, 1e-40, 1e-20, 89.0, -100.0, 3e38]
    return torch.tensor(values)


def operands(op):
    """Returns how many tensors an op takes, if all its other arguments have defaults."""
    needed = [a for a in overload(op)._schema.arguments if not a.has_default_value()]
    return len(needed) if all(str(a.type) == "Tensor" for a in needed) else None


ACTIVATIONS = "gelu silu mish softplus elu selu celu relu6 hardswish hardsigmoid log_sigmoid softshrink hardshrink"
REDUCTIONS = "sum mean prod max min amax amin argmax argmin any all median sort aminmax nansum count_nonzero"


def elementwise(table):
    for op in table:
        if (
            torch.Tag.pointwise not in overload(op).tags
            and op not in f"{ACTIVATIONS} {REDUCTIONS} floor_divide".split()
        ):
            continue
        if operands(op) == 1:
            yield op, special()
        elif operands(op) == 2 and "backward" not in op:
            yield op, special()[:, None].repeat(1, len(special())), special()
            for a, b in [(I64, F32), (BF16, F16), (U8, I8), (F32, F64), (I32, I64), (BOOL, I8), (F64, C64)]:
                yield from [(op, t(5, dtype=a, low=1), t(*shape, dtype=b, low=1)) for shape in ([5], [])]
            yield from [(op, t(7, dtype=d, low=1), n) for d in (BF16, I32, BOOL) for n in (2, 0.5)]
    for op in ["cummax", "cummin", "cumsum", "softmax.int", "_safe_softmax", "max.dim", "median.dim", "logcumsumexp"]:
        yield from [(op, x, 0) for x in (special(), special()[:8].flip(0), torch.full([3], -math.inf))]
    yield from [("max_pool1d_with_indices", special()[None], [n], [2], [1]) for n in (2, 3)]
    yield from [(op, torch.tensor([-7, 7, -8, 0]), n) for op in ("floor_divide", "remainder.Tensor") for n in (2, -2)]
    yield from [(op, torch.tensor([-7, 7]), 64) for op in ("__lshift__.Scalar", "__rshift__.Scalar")]
    yield "pow.Tensor_Tensor", torch.tensor([[-2], [-1], [0], [1], [3]]), torch.tensor([-3, -2, 0, 5, 41, 2**40 + 1])


def conversions():
    dtypes = [F32, BF16, F16, F64, I64, I32, torch.int16, U8, I8, BOOL, C64, torch.complex128, *FLOAT8]
    yield from [("to.dtype", t(9, dtype=a, low=0), b) for a, b in itertools.product(dtypes, dtypes)]
    yield from [("_to_copy", special() * 655.2, {"dtype": d}) for d in (F16, BF16, BOOL)]
    halves = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(F16)
    for d in FLOAT8:
        yield from [("to.dtype", halves, d), ("to.dtype", torch.arange(256, dtype=U8).view(d), F32)]
        yield from [("cat", [t(2, 3, dtype=d), t(1, 3, dtype=d)]), ("mm", t(4, 5, dtype=d), t(5, 2, dtype=d))]


def long_loops():
    for op in ["sum.dim_IntList", "amax", "cumsum", "sort"]:
        yield from [(op, t(3, 1500, low=0), 1), (op, t(300, 7, low=0), 0), (op, t(130, 520, low=0), 0)]
    yield from [("topk", t(2, 5000), k) for k in (1, 40, 700)]
    yield from [("softmax.int", t(2, 700) * 100, 1), ("mm", t(2, 300, low=0), t(300, 530, low=0))]
    yield from [("fft_fft", t(2, n, dtype=torch.complex128)) for n in (1, 400, 1024, 1009)]
    for dtype in (F64, F32):
        yield "conv2d", t(3, 40, 19, 17, dtype=dtype, low=0), t(37, 40, 3, 3, dtype=dtype, low=0) / 99, None, [1], [1]
        yield "conv1d", t(2, 4, 700, dtype=dtype) / 9, t(540, 2, 3, dtype=dtype) / 99, None, [2], [3], [2], 2


def recurrent(name, gates, dtype):
    for layers, both, biases in [(1, False, False), (2, True, True)]:
        directions, params = 1 + both, []
        for size in [4] * directions + [3 * directions] * directions * (layers - 1):
            shapes = [[3 * gates, size], [3 * gates, 3], [3 * gates], [3 * gates]]
            params += [t(*shape, dtype=dtype) / 5 for shape in shapes[: 2 + 2 * biases]]
        states = [t(layers * directions, 5, 3, dtype=dtype) for _ in range(2)]
        state = states if name == "lstm" else states[0]
        yield f"{name}.input", t(5, 5, 4, dtype=dtype), state, params, biases, layers, 0.0, False, both, both


def overloads(d):
    def x(*shape, low=-3):
        return t(*shape, dtype=d, low=low)

    yield from [(op, x(6), *ends) for op in ("clamp", "clamp_", "clip") for ends in [(-1, 2), (None, 1), (2, 1)]]
    for name in ["and", "or", "xor", "lshift", "rshift"]:
        yield from [(f"__{name}__.Tensor", x(6), x(6, low=0)), (f"__{name}__.Scalar", x(6), 1)]
    yield from [("isin.Tensor_Scalar", x(6), 1), ("where.Scalar", t(6, dtype=BOOL), 1, 2.5), ("where", x(2, 3))]
    # PyTorch needs rows that are a multiple of 16 bytes apart, and leaves those past the last group as it finds them.
    ends = torch.tensor([3, 3, 8], dtype=I32)
    for left, right in [([8, 8], [3, 8, 8]), ([3, 2, 8], [8, 8]), ([8, 8], [8, 8])]:
        yield "_grouped_mm", x(*left), x(*right), ends
    yield "_grouped_mm", x(2, 1, 4), x(2, 4, 4)
    yield from [("norm.Scalar", x(6), 3), ("norm.ScalarOpt_dim", x(2, 3), None, [1], True)]
    yield from [("_upsample_bicubic2d_aa", x(1, 2, 9, 4), [4, 7], corners) for corners in (False, True)]
    yield "_upsample_bicubic2d_aa.vec", x(1, 2, 9, 4), None, False, [0.4, 1.7]
    yield "_upsample_bicubic2d_aa_backward", x(1, 2, 4, 7), [4, 7], [1, 2, 9, 4], False
    yield "grid_sampler_3d", x(2, 2, 3, 4, 5), x(2, 2, 3, 2, 3) / 2, 0, 2, False
    yield from [("_weight_norm", x(2, 3, 4), x(*g), dim) for g, dim in [([2, 1, 1], 0), ([1, 1, 4], 2), ([], -1)]]
    if d != BF16:  # for which PyTorch's two forms return lengths of different dtypes
        v, g = x(2, 3, 4), x(2, 1, 1)
        yield "_weight_norm_interface", v, g, 0
        yield "_weight_norm_interface_backward", x(2, 3, 4), v, g, v.float().norm(dim=[1, 2], keepdim=True).to(d), 0
    yield "_assert_tensor_metadata", x(2, 3), [2, 3], None, d
    learnt = x(4, 3, 2), x(3), x(3), x(3), x(3, low=1)
    yield "_native_batch_norm_legit_functional", *learnt, True, 0.2, 1e-3
    yield "_native_batch_norm_legit_no_training", *learnt, 0.2, 1e-3
    if d != BF16:  # in which each step rounds, in an order of its own
        yield from [*recurrent("lstm", 4, d), *recurrent("gru", 3, d)]
    for code in range(3):
        yield "nll_loss", x(4, 3), torch.tensor([2, 0, -100, 1]), x(3, low=0.5), code
        yield "nll_loss2d", x(2, 3, 2, 2), index(3, 2, 2, 2), None, code
    yield from [(op, x(2, 3)) for op in ("lift_fresh_copy", "contiguous", "sym_numel", "sym_storage_offset")]
    yield from [(op, x(2, 1, 4), 0) for op in ("sym_size.int", "sym_stride.int")]
    yield from [("sym_is_contiguous", x(2, 3, 2, 2), f) for f in (torch.contiguous_format, torch.channels_last)]
    yield from [("meshgrid", [x(2), x(3)]), ("movedim.int", x(2, 3, 4), 0, -1), ("split.sizes", x(5), [2, 3])]
    yield from [("squeeze_copy.dims", x(1, 2, 1), [0, 1]), ("atan2.out", x(3), x(3), {"out": t(3)})]
    picks = [None, torch.tensor([[0], [-1]]), None, torch.tensor([1, 0])]
    yield "_unsafe_index.Tensor", x(2, 3, 2, 2), picks
    yield from [(op, x(2, 3, 2, 2), picks, x(2), True) for op in ("_unsafe_index_put", "_index_put_impl_")]
    yield from [("index_put", x(4, 3), [torch.tensor([True, False, True, True])], x(*s)) for s in ([], [3], [3, 1])]
    yield "_embedding_bag_forward_only", x(5, 3), index(5, 6), torch.tensor([0, 2, 2]), False, 1
    yield from [(op, x(2, 3), x()) for op in ("fill.Tensor", "fill_.Tensor")]
    yield from [(op, x(3), t(1, dtype=F64)) for op in ("to.other", "type_as")]
    yield from [("to.dtype_layout", x(3), {"dtype": F64}), ("to.device", x(3), torch.device("cpu"), F64)]
    yield from [("native_dropout", x(9), p, train) for p, train in [(0.5, True), (0.5, False), (0, None), (1, True)]]
    yield from [("bernoulli.p", x(9), 0.3), ("bernoulli_.Tensor", x(9), torch.rand(9)), ("rand_like", x(9))]
    yield from [("rand", [2, 3], {"dtype": d}), ("randperm", 5, {"dtype": d})]
    for n in (0, 1, 6, 7):
        yield from [(op, n, 0.5, {"dtype": d}) for op in ("fft_fftfreq", "fft_rfftfreq")]
        for name in ["hann", "hamming", "blackman"]:
            yield from [(f"{name}_window", n, {"dtype": d}), (f"{name}_window.periodic", n, False, {"dtype": d})]


def calls(table):
    """Yields those of the calls that PyTorch accepts, each with the dtype that it is counted under."""
    torch.manual_seed(0)
    others = [sample for d in (F32, BF16, I64, BOOL, F64) for sample in overloads(d)]
    for op, *args in [*elementwise(table), *conversions(), *long_loops(), *others]:
        kwargs = args.pop() if isinstance(args[-1], dict) else {}
        call = Call(op, tuple(args), kwargs)
        if runs(call):
            yield next((x.dtype for x in call.tensors()), kwargs.get("dtype", F32)), call
