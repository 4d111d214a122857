"""Each Go method, in a cell, gives what the PyTorch expression beside it in methods.txt does."""

import json
import re
import subprocess

import torch
import torch.nn.functional as F

from conftest import ROOT
from programs import NAMES

INPUTS = {
    "x": (torch.arange(24.0).reshape(2, 3, 4) * 7 % 24 - 9.25) / 4,
    "m": torch.tensor([[0.5, -1.0, 2.0], [3.0, 0.25, -0.5], [1.5, 4.0, -2.0]]),
    "n": torch.tensor([[2, 0, 1], [1, 1, 0], [0, 2, 2]]),
    "b": torch.tensor([[True, False, True], [False, False, True]]),
}

SAME_NAME = """Neg Abs Sqrt Rsqrt Square Reciprocal Sign Floor Ceil Round Exp Expm1 Log Log2 Log1p Erf Sin Cos Tan Tanh
    Sigmoid ReLU IsNaN IsInf IsFinite Sum Mean Max Min ArgMax ArgMin Var Std Prod Any All Clone Contiguous Detach
    NonZero Angle Conj"""

CASES = [(f"x.{name}()", f"x.{name.lower()}()") for name in SAME_NAME.split()]
CASES += [line.split("  |  ") for line in (ROOT / "test/methods.txt").read_text().splitlines()]

PRELUDE = """import "encoding/json"
func both(a, b *tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{a, b} }
func show(t *tensor.Tensor) {
	values := strings.Fields(strings.Trim(fmt.Sprint(t.Complex128s()), "[]"))
	line, _ := json.Marshal([]any{t.DType().String(), t.Shape(), values})
	fmt.Println(string(line))
}
"""


def put(t, value, *indices):
    t = t.clone()
    t[indices] = value
    return t


def literal(t):
    kind = {torch.float32: "float32", torch.int64: "int", torch.bool: "bool"}[t.dtype]
    return "[]" * t.dim() + kind + json.dumps(t.tolist()).replace("[", "{").replace("]", "}")


def test_methods(gotpu, tmp_path):
    cells = PRELUDE + "".join(f"{name} := tensor.From({literal(t)})\n" for name, t in INPUTS.items())
    (tmp_path / "cells").write_text(cells + "".join(f"show({go})\n" for go, _ in CASES))
    done = subprocess.run([gotpu, "run", "--precision", "highest", tmp_path / "cells"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for (go, python), line in zip(CASES, done.stdout.splitlines(), strict=True):
        want, (dtype, shape, values) = eval(python, {"torch": torch, "F": F, "put": put, **INPUTS}), json.loads(line)
        assert (dtype, shape) == (NAMES[want.dtype], list(want.shape)), go
        got = torch.tensor([complex(text.replace("i)", "j)")) for text in values]).reshape(shape)
        got = got if want.is_complex() else got.real.to(want.dtype)
        torch.testing.assert_close(got, want, equal_nan=True, msg=lambda m, go=go: f"{go}: {m}")


def test_every_method_that_computes_is_there():
    source = "".join(p.read_text() for p in (ROOT / "tensorrt/tensor").glob("*.go") if not p.stem.endswith("_test"))
    methods = set(re.findall(r"^func \(t \*Tensor\) ([A-Z]\w*)\(.*\*Tensor\)? \{", source, re.MULTILINE))
    # These are in the Go tests.
    elsewhere = {"Multinomial", "Keep", "RequireGrad", "Grad", "SparseGrad", "BackwardWith", "Cast", "To", "Bound"}
    assert methods - set(re.findall(r"\.(\w+)\(", " ".join(go for go, _ in CASES))) == elsewhere
