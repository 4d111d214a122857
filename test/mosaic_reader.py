"""Runs a module that was printed for a TPU, with no TPU.

jaxlib deserialises and verifies each Mosaic kernel. This file then evaluates its ops in NumPy, as MLIR and
Pallas's documents define them, while XLA runs the rest of the module on a CPU. Memory that a TPU would leave
undefined holds NaNs or junk. It says nothing of whether libtpu compiles the kernel.
"""

import base64
import functools
import itertools
import json
import math
import re

import jax
import ml_dtypes
import numpy as np
from jax._src.interpreters import mlir
from jax._src.lib import tpu
from jax._src.lib.mlir import ir, passmanager
from jaxlib import xla_client

DTYPES = {"f32": np.float32, "bf16": ml_dtypes.bfloat16, "i32": np.int32, "i8": np.int8, "i1": bool, "index": np.int64}
DTYPES |= {"f8E4M3FN": ml_dtypes.float8_e4m3fn, "f8E5M2": ml_dtypes.float8_e5m2}
# MLIR's mark for a size that an operand gives.
DYNAMIC = -(2**63)


def context():
    made = mlir.make_ir_context()
    tpu.register_dialect(made)
    made.allow_unregistered_dialects = True
    return made


def every_op(op):
    yield op.operation
    for region in op.regions:
        for block in region.blocks:
            for inner in block.operations:
                yield from every_op(inner)


def kernel_calls(module):
    calls = [op for op in every_op(module.operation) if op.name == "stablehlo.custom_call"]
    return [op for op in calls if op.attributes["call_target_name"].value == "tpu_custom_call"]


def config_of(call):
    return json.loads(call.attributes["backend_config"].value)


def serialised_kernel(call):
    return ir.Module.parse(base64.b64decode(config_of(call)["custom_call_config"]["body"]), call.context)


def dtype_of(t):
    return np.dtype(DTYPES[str(getattr(t, "element_type", t))])


def shape_of(t):
    return tuple(getattr(t, "shape", ()))


def junk(t, shape=None):
    dtype = dtype_of(t)
    return np.full(shape_of(t) if shape is None else shape, 77 if dtype.kind == "i" else np.nan, dtype)


def numbers(attribute):
    return [int(n) for n in re.findall(r"-?\d+", re.sub(r"\bi\d+", "", str(attribute)))]


def truncated_quotient(x, y):
    assert y.all(), "MLIR leaves division by zero undefined"
    return np.trunc(x.astype(np.float64) / y)


def shift(f):
    def checked(x, y):
        assert ((y >= 0) & (y < 32)).all(), "MLIR leaves such a shift undefined"
        return f(x, y)

    return checked


def same(x):
    return x


ELEMENTWISE = {
    "arith.addf": np.add, "arith.subf": np.subtract, "arith.mulf": np.multiply, "arith.divf": np.divide,
    "arith.addi": np.add, "arith.subi": np.subtract, "arith.muli": np.multiply, "arith.divsi": truncated_quotient,
    "arith.remf": np.fmod, "arith.remsi": lambda x, y: x - truncated_quotient(x, y) * y, "arith.negf": np.negative,
    "arith.maximumf": np.maximum, "arith.minimumf": np.minimum, "arith.maxsi": np.maximum, "arith.minsi": np.minimum,
    "arith.andi": np.bitwise_and, "arith.ori": np.bitwise_or, "arith.xori": np.bitwise_xor, "arith.select": np.where,
    "arith.shli": shift(np.left_shift), "arith.shrsi": shift(np.right_shift),
    "arith.extf": same, "arith.truncf": same, "arith.extsi": same, "arith.extui": same, "arith.trunci": same,
    "arith.sitofp": same, "arith.fptosi": same, "arith.index_cast": same,
    "math.absf": np.abs, "math.absi": np.abs, "math.floor": np.floor, "math.roundeven": np.rint, "math.sqrt": np.sqrt,
    "math.exp": np.exp, "math.log": np.log, "math.log1p": np.log1p, "math.tanh": np.tanh, "math.powf": np.power,
    "math.sin": np.sin, "math.cos": np.cos, "math.tan": np.tan, "math.atan2": np.arctan2,
    "math.erf": np.vectorize(math.erf),
}  # fmt: skip
PREDICATES = {
    "arith.cmpi": {0: np.equal, 1: np.not_equal, 2: np.less, 3: np.less_equal},
    "arith.cmpf": {1: np.equal, 4: np.less, 5: np.less_equal},
}
REDUCTIONS = {"add": np.add, "maximumf": np.maximum, "minimumf": np.minimum, "maxsi": np.maximum, "minsi": np.minimum}


def matmul(attributes, x, y, start):
    lists = json.loads("[" + str(attributes["dimension_numbers"]).partition("<")[2][:-1] + "]")
    x_summed, y_summed, _, _, order, x_batch, y_batch = lists
    labels = [list(range(x.ndim)), list(range(x.ndim, x.ndim + y.ndim))]
    for i, j in zip(x_summed + x_batch, y_summed + y_batch, strict=True):
        labels[1][j] = labels[0][i]
    if "precision" not in attributes:
        x, y = x.astype(ml_dtypes.bfloat16), y.astype(ml_dtypes.bfloat16)
    result = [labels[side][dim] for side, dim in zip(order[::2], order[1::2], strict=True)]
    return start + np.einsum(x.astype(np.float64), labels[0], y.astype(np.float64), labels[1], result, optimize=True)


def region(starts, sizes):
    return tuple(slice(int(start), int(start) + size) for start, size in zip(starts, sizes, strict=True))


def meaning(op):
    """Returns a function of the op's operands."""
    name, attributes = op.name, op.attributes
    shape = shape_of(op.results[0].type) if op.results else None
    match name:
        case "arith.constant":
            value = attributes["value"]
            number = (value.get_splat_value() if shape else value).value
            return lambda: np.full(shape, number)
        case "arith.cmpi" | "arith.cmpf":
            return PREDICATES[name][attributes["predicate"].value]
        case "memref.load":
            return lambda ref, *at: ref[tuple(at)]
        case "vector.load":
            return lambda ref, *at: ref[region(at, shape)].copy()
        case "tpu.vector_store":
            return lambda x, ref, *at: ref.__setitem__(region(at, x.shape), x)
        case "vector.broadcast":
            return lambda x: np.broadcast_to(x, shape)
        case "vector.shape_cast":
            return lambda x: x.reshape(shape)
        case "vector.extract":
            at = tuple(numbers(attributes["static_position"]))
            return lambda x: x[at]
        case "vector.extract_strided_slice":
            window = region(numbers(attributes["offsets"]), numbers(attributes["sizes"]))
            return lambda x: x[window]
        case "vector.multi_reduction":
            combine = REDUCTIONS[str(attributes["kind"]).partition("<")[2][:-1]]
            over = tuple(numbers(attributes["reduction_dims"]))
            return lambda x, start: combine(combine.reduce(x, over), start)
        case "tpu.iota":
            (dim,) = numbers(attributes["dimensions"])
            return lambda: np.indices(shape)[dim]
        case "tpu.transpose":
            order = numbers(attributes["permutation"])
            return lambda x: x.transpose(order)
        case "tpu.concatenate":
            dim = attributes["dimension"].value
            return lambda *parts: np.concatenate(parts, dim)
        case "tpu.matmul":
            spelled = {key: str(attributes[key]) for key in ("dimension_numbers", "precision") if key in attributes}
            return functools.partial(matmul, spelled)
    return ELEMENTWISE[name]


class Function:
    """It keeps nothing of MLIR's, so that any of XLA's threads may call it."""

    def __init__(self, op):
        (block,) = op.regions[0].blocks
        places = {value: i for i, value in enumerate(block.arguments)}
        self.undefined = [junk(value.type) for value in block.arguments]
        self.steps = []
        *ops, last = (inner.operation for inner in block.operations)
        for inner in ops:
            result = inner.results[0].type if inner.results else None
            declared = result and (dtype_of(result), shape_of(result))
            self.steps.append((meaning(inner), [places[x] for x in inner.operands], declared))
            places.update({value: len(places) for value in inner.results})
        self.results = [places[x] for x in last.operands]

    def __call__(self, *arguments):
        values = list(arguments)
        for f, operands, declared in self.steps:
            result = f(*(values[i] for i in operands))
            if declared:
                values.append(np.asarray(result).astype(declared[0], copy=False))
                assert values[-1].shape == declared[1]
        return [values[i] for i in self.results]


class Kernel:
    """The pipeline around a kernel's function, which moves blocks between arrays and VMEM."""

    def __init__(self, call):
        module = serialised_kernel(call)
        with call.context:
            passmanager.PassManager.parse("builtin.module(mosaic-serde{serialize=false})").run(module.operation)
        assert module.operation.verify()
        self.text = str(module)
        functions = {op.attributes["sym_name"].value: op.operation for op in module.body.operations}
        main = functions[call.attributes["kernel_name"].value]
        attributes = main.attributes
        self.body, self.grid = Function(main), numbers(attributes["iteration_bounds"])
        self.parallel = str(attributes["dimension_semantics"]).count("<parallel>")
        self.prefetched = attributes["scalar_prefetch"].value
        self.blocks = [numbers(w["window_bounds"]) for w in attributes["window_params"]]
        self.transforms = [Function(functions[w["transform_indices"].value]) for w in attributes["window_params"]]
        self.results = [junk(value.type) for value in call.results]
        self.undefined = self.body.undefined[len(self.grid) + self.prefetched :]
        assert len(self.undefined) == len(self.blocks) + attributes["scratch_operands"].value
        assert len(self.blocks) == len(call.operands) - self.grid.count(DYNAMIC) - self.prefetched + len(call.results)

    def __call__(self, *operands):
        operands = [np.asarray(x) for x in operands]
        grid = [int(operands.pop(0)) if size == DYNAMIC else size for size in self.grid]
        scalars, inputs = operands[: self.prefetched], operands[self.prefetched :]
        arrays = inputs + [x.copy() for x in self.results]
        # Parallel axes may go in any order, on cores that share nothing.
        outer, inner = grid[: self.parallel], grid[self.parallel :]
        with np.errstate(all="ignore"):
            for core in reversed(list(itertools.product(*map(range, outer)))):
                positions = [core + rest for rest in itertools.product(*map(range, inner))]
                self.run(positions, scalars, arrays, len(inputs))
        return tuple(arrays[len(inputs) :])

    def run(self, positions, scalars, arrays, inputs):
        vmem, held = [x.copy() for x in self.undefined], [None] * len(arrays)

        def parts(i):
            starts = [index * size for index, size in zip(held[i], self.blocks[i], strict=True)]
            in_array = arrays[i][region(starts, self.blocks[i])]
            assert min(starts) >= 0 and in_array.size, "a block lies outside its array"
            return in_array, vmem[i][region([0] * in_array.ndim, in_array.shape)]

        for position in positions:
            at = [np.int32(n) for n in position]
            for i, transform in enumerate(self.transforms):
                index = [int(n) for n in transform(*at, *scalars)]
                if index == held[i]:
                    continue
                if i >= inputs and held[i] is not None:
                    np.copyto(*parts(i))
                vmem[i], held[i] = self.undefined[i].copy(), index
                if i < inputs:
                    np.copyto(*reversed(parts(i)))
            self.body(*at, *scalars, *vmem)
        for i in range(inputs, len(arrays)):
            np.copyto(*parts(i))


@functools.cache
def client():
    return xla_client.make_cpu_client(num_devices=4)


def fitted(x, shape):
    """Pads x to a shape, as uneven shards are at a module's boundary."""
    return np.pad(x, [(0, n - size) for n, size in zip(shape, x.shape, strict=True)]) if x.shape != shape else x


def replicated(t, shardy):
    if shardy:
        return ir.Attribute.parse(f"{{sdy.sharding = #sdy.sharding<@mesh0, [{', '.join(['{}'] * t.rank)}]>}}")
    return ir.Attribute.parse('{mhlo.sharding = "{replicated}"}')


def run(text, arguments):
    """Returns a module's results, and its kernels."""
    shardy = "sdy.mesh" in text
    with context(), ir.Location.unknown():
        module, kernels = ir.Module.parse(text), []
        for call in kernel_calls(module):
            index = ir.IntegerAttr.get(ir.IntegerType.get_unsigned(64), len(kernels))
            kernels.append(Kernel(call))
            del call.attributes["kernel_name"]
            call.attributes["call_target_name"] = ir.StringAttr.get("xla_ffi_python_cpu_callback")
            call.attributes["api_version"] = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), 4)
            call.attributes["backend_config"] = ir.DictAttr.get({"index": index})
        (main,) = (op for op in module.body.operations if op.operation.name == "func.func")
        shapes = [shape_of(x.type) for x in main.arguments]
        attributes = module.operation.attributes
        partitions = attributes["mhlo.num_partitions"].value if "mhlo.num_partitions" in attributes else 1
        if partitions > 1:  # Each device takes and gives whole arrays here, and the ops inside keep their shardings.
            for side, types in (("arg_attrs", main.type.inputs), ("res_attrs", main.type.results)):
                main.attributes[side] = ir.ArrayAttr.get([replicated(t, shardy) for t in types])
    devices, options = client().devices()[:partitions], xla_client.CompileOptions()
    options.env_option_overrides = [("xla_backend_optimization_level", 0), ("xla_allow_excess_precision", False)]
    options.num_partitions = partitions
    options.device_assignment = xla_client.DeviceAssignment.create(np.arange(partitions)[None])
    options.executable_build_options.use_spmd_partitioning = partitions > 1
    options.executable_build_options.use_shardy_partitioner = shardy
    executable = client().compile_and_load(module, xla_client.DeviceList(tuple(devices)), options, kernels)
    whole = jax.NamedSharding(jax.sharding.Mesh(devices, ["all"]), jax.P())
    with jax.enable_x64():
        given = [jax.device_put(fitted(x, shape), whole) for x, shape in zip(arguments, shapes, strict=True)]
        results = executable.execute_sharded(given).disassemble_into_single_device_arrays()
    return [np.asarray(copies[0]) for copies in results], kernels
