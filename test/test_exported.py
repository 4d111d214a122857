"""model.LoadExported gives PyTorch's results for what torch.export saves."""

import collections
import copy
import dataclasses
import re
import zipfile

import numpy as np
import pytest
import torch
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim
from torch.utils._pytree import tree_leaves

from conftest import ROOT
from exported import Refused, distance, run
from test_jupyter import NOTEBOOKS, run_notebook, text

pytestmark = pytest.mark.filterwarnings("ignore")
both_forms = pytest.mark.parametrize("decomposed", [False, True], ids=["as exported", "decomposed"])
FREE = Dim.DYNAMIC


class Module(nn.Module):
    """Has a function as its forward, and keywords as its parts. A tensor among them is a buffer."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if type(part) is torch.Tensor:
                self.register_buffer(name, part)
            else:
                setattr(self, name, part)

    def forward(self, *args):
        return self.function(self, *args)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def save(tmp_path):
    def save(model, *example, free=None, decomposed=False):
        shapes = (free,) if free and isinstance(model, Module) else free
        program = torch.export.export(model, copy.deepcopy(example), dynamic_shapes=shapes)
        torch.export.save(program.run_decompositions() if decomposed else program, tmp_path / "model.pt2")
        return tmp_path / "model.pt2"

    return save


def check(driver, path, model, *calls, tolerance=1e-5, **options):
    """Compares each call's results, what it leaves in its inputs, and the state at the end."""
    model = copy.deepcopy(model)
    answer = run(driver, path, map(tree_leaves, calls), state=True, **options)
    for given, got in zip(copy.deepcopy(calls), answer["Calls"], strict=True):
        with torch.no_grad():
            assert distance(got["Outputs"], model(*given)) < tolerance
        assert distance(got["Inputs"], given) < tolerance
    state = model.state_dict()
    assert sorted(answer["State"]) == sorted(state)
    assert distance([answer["State"][name] for name in state], list(state.values())) < tolerance
    return answer


@both_forms
def test_a_static_kv_cache_is_kept_between_calls(driver, save, decomposed):
    def attend(m, x, position):
        q, k, v = m.qkv(x).chunk(3, -1)
        m.keys.index_copy_(0, position, k)
        m.values[position] = v
        m.steps += 1
        seen = torch.arange(8)[None] <= position[:, None]
        return nn.functional.scaled_dot_product_attention(q[None], m.keys[None], m.values[None], seen)

    caches = {"keys": torch.zeros(8, 4), "values": torch.zeros(8, 4), "steps": torch.tensor(0)}
    model = Module(attend, qkv=nn.Linear(4, 12), **caches)
    prompt, n = (torch.randn(3, 4), torch.arange(3)), Dim("n", min=2, max=8)
    path = save(model, *prompt, free=({0: n}, {0: n}), decomposed=decomposed)
    steps = [(torch.randn(1, 4), torch.tensor([i])) for i in range(3, 8)]  # of size 1, though the range says 2
    for mode in ["strict", "debug", "fuse"]:
        check(driver, path, model, prompt, *steps, mode=mode)
    check(driver, path, model, prompt, *steps, compiled=True)


@both_forms
def test_inputs_that_are_changed_in_place(driver, save, decomposed):
    def change(_, x, y):
        x[1:].mul_(2)
        y += x.sum()
        return x.t().unsqueeze(0).clone().squeeze_(0)

    model, inputs = Module(change), (torch.randn(3, 2), torch.randn(2))
    check(driver, save(model, *inputs, decomposed=decomposed), model, inputs)


@both_forms
def test_weights_however_they_are_stored(driver, save, decomposed):
    block, rows = torch.randn(6, 4), torch.randn(3, 4)
    model = Module(
        lambda m, x: (
            m.head(m.embed(x)) @ m.strided @ m.late.t() + m.hidden + m.plain + torch.tensor([1.0, 2.0, 3.0]),
            [m.early * 1, m.repeated + 1, m.flags & True, m.small * 2, m.z * 2, m.nothing + 1, m.fp8.float()],
            [m.rows * 1 if decomposed else m.rows.add_(1) * 1, m.row * 1],  # PyTorch cannot decompose that write
        ),
        embed=nn.Embedding(5, 4),
        head=nn.Linear(4, 5),
        strided=nn.Parameter(torch.randn(4, 5).t()),
        early=block[:2],
        late=block[3:],
        rows=rows,
        row=rows[1],
        repeated=torch.arange(3).expand(4, 3),
        flags=torch.tensor([True, False]),
        small=torch.randn(3).bfloat16(),
        z=torch.randn(2, dtype=torch.complex64),
        nothing=torch.zeros(0, 3),
        fp8=torch.randn(4).to(torch.float8_e4m3fn),
    )
    model.head.weight, model.plain = model.embed.weight, torch.randn(3)
    model.register_buffer("hidden", torch.randn(3), persistent=False)
    x = torch.tensor([4, 0, 2])
    assert check(driver, save(model, x, decomposed=decomposed), model, (x,), (x,))["Parameters"] == 3


def test_arithmetic_on_sizes(driver, save):
    def measure(_, x, y, k):
        n, m = x.shape[0], y.shape[0]
        numbers = [n // 2, (3 - n) // 2, -n % 3, n * m + k, n**2, torch.sym_int(n / 2), x.numel()]
        numbers += [torch.sym_max(n, 4), torch.sym_min(n, 4), torch.sym_ite((n > 4) & (m < 13), n, m), x * (n / m)]
        return numbers, x.flatten()[: n + 1] * m**-0.5, torch.arange(m - n).float(), y[1:].view(n, 2) + k

    n, model = Dim("n", max=40), Module(measure)
    calls = [(torch.randn(size, 3), torch.randn(2 * size + 1), size + 2) for size in (5, 3, 8)]
    path = save(model, *calls[0], free=({0: Dim.AUTO}, {0: Dim.AUTO}, FREE))
    check(driver, path, model, *calls)
    model = Module(lambda _, y, x: y[1:].view(-1, 2) * x[:, :2])
    path = save(model, calls[0][1], calls[0][0], free=({0: 2 * n + 1}, {0: n}))
    inputs = check(driver, path, model, *[(y, x) for x, y, _ in calls])["Inputs"]
    symbol = inputs[1]["Dims"][0]["Symbol"]
    assert inputs[0]["Dims"] == [{"Size": 11, "Symbol": f"2*{symbol} + 1", "Min": 1, "Max": 81}]


@both_forms
def test_sizes_that_depend_on_values(driver, save, decomposed):
    def pick(_, x, count):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= 6)
        return x[x > 0].sum(), x.nonzero(), torch.ones(n) * x.max().item(), n

    model = Module(pick)
    calls = [(torch.randn(6).relu(), torch.tensor(n)) for n in (3, 0, 6)]
    path = save(model, *calls[0], decomposed=decomposed)
    check(driver, path, model, *calls)
    with pytest.raises(Refused, match="Runtime assertion failed for expression u. <= 6"):
        run(driver, path, [(torch.randn(6), torch.tensor(7))])


def test_control_flow(driver, save):
    def flow(m, x):
        chosen = torch.cond(x.sum() > 0, lambda x: (m.layer(x), x + 1), lambda x: (x.cos(), x * 2), (x,))
        by_size = torch.cond(x.shape[0] > 3, lambda x: x.sin(), lambda x: -x, (x,))
        doubled = while_loop(lambda i, y: y.abs().sum() < 99, lambda i, y: (i + 1, y * 2), (torch.tensor(0), x))
        return chosen, by_size, doubled

    model, calls = Module(flow, layer=nn.Linear(4, 4)), [(torch.rand(3, 4),), (-torch.rand(5, 4),)]
    check(driver, save(model, *calls[0], free=({0: Dim("n")},)), model, *calls)


def test_map_and_scan(driver, save):
    def rows(_, x, y):
        return map_rows(lambda row, y: row.sin() * y, x, y), scan(lambda c, row: (c + row, c * row), y, x)

    model, inputs = Module(rows), (torch.randn(3, 4), torch.randn(4))
    check(driver, save(model, *inputs), model, inputs)


@both_forms
def test_autocast_regions(driver, save, decomposed):
    def mixed(m, x):
        with torch.autocast("cpu"):
            narrow = m.layer(x)
            with torch.autocast("cpu", enabled=False):
                wide = m.layer(x)
        with torch.autocast("cpu", torch.float16):
            half = x @ x.t()
        with torch.autocast("cuda"):
            return narrow, wide, half, m.layer(x)

    # Small whole numbers are exact in every dtype.
    model, x = Module(mixed, layer=nn.Linear(4, 4, bias=False)), torch.randint(-3, 4, (3, 4)).float()
    model.layer.weight.data = torch.randint(-3, 4, (4, 4)).float()
    check(driver, save(model, x, decomposed=decomposed), model, (x,))


def test_second_names_of_ops(driver, save):
    def spell(_, x, i):
        bits, special = [i.clone() for _ in range(10)], torch.special
        for at, other in enumerate([3, i % 3]):
            bits[at] &= other
            bits[2 + at] |= other
            bits[4 + at] ^= other
            bits[6 + at] <<= other
            bits[8 + at] >>= other
        return (
            bits,
            [f(i, 5) for f in (torch.greater, torch.greater_equal, torch.less, torch.less_equal, torch.not_equal)],
            [x.clone().clip_(0.2, 0.6).multiply_(x), x.divide(0.3, rounding_mode="floor"), torch.linalg.matmul(x, x)],
            [x.moveaxis(0, 2), x.moveaxis([0, 1], [2, 0]), x.swapdims(0, 1).ravel()],
            [f(x) for f in (special.erfc, special.erfinv, special.exp2, special.expm1, special.log1p, special.logit)],
            [special.logsumexp(x, 1), special.softmax(x, 1), torch.empty_permuted((2, 3), (1, 0)).fill_(2)],
        )

    model, inputs = Module(spell), (torch.rand(2, 3, 3), torch.arange(3, 9))
    path = save(model, *inputs)
    check(driver, path, model, inputs)
    graph = zipfile.ZipFile(path).read("model/models/model.json").decode()
    listed = re.findall(r'"([\w.]+)": "', (ROOT / "tensorrt/model/internal/replay/synonyms.go").read_text())
    assert len(listed) > 30 and [name for name in listed if f"aten.{name}" not in graph] == []


def test_grouped_products(driver, save):
    model = Module(lambda m, x, ends: torch._grouped_mm(x, m.experts, offs=ends))
    model.experts = nn.Parameter(torch.randint(-2, 3, (3, 8, 16)).bfloat16())
    x = torch.randint(-2, 3, (7, 8)).bfloat16()
    calls = [(x, torch.tensor(ends, dtype=torch.int32)) for ends in ([2, 5, 7], [0, 7, 7])]
    check(driver, save(model, *calls[0]), model, *calls)


def test_strides_that_only_pytorch_has(driver, save):
    def look(_, x):
        y = x.t() * 2  # which is column-major in PyTorch
        return y.t().view(-1), y.as_strided((2, 2), (1, 3), 1)

    model, x = Module(look), torch.randn(3, 4)
    check(driver, save(model, x), model, (x,))

    def write(_, x):
        y = x.t() * 2
        y.t().view(-1)[2:].zero_()
        return y

    with pytest.raises(Refused, match=r"test_exported.py:\d+: aten.view"):  # since a copy would lose the write
        run(driver, save(Module(write), x), [(x,)])


@both_forms
def test_training_follows_pytorch(driver, save, decomposed):
    def loss(m, x, y):
        h = m.norm(m.embed(x) + m.frozen)
        if not decomposed:  # since decomposing drops the region
            with torch.no_grad():
                scale = h.abs().mean()
            h = h / scale
        return nn.functional.cross_entropy(m.head(h.tanh()), y)

    frozen = nn.Parameter(torch.randn(8), requires_grad=False)
    model = Module(loss, embed=nn.Embedding(7, 8), norm=nn.BatchNorm1d(8), head=nn.Linear(8, 7), frozen=frozen)
    model.head.weight = model.embed.weight
    batches = [(torch.randint(7, (n,)), torch.randint(7, (n,))) for n in (6, 9, 6, 12, 9)]
    path = save(model, *batches[0], free=({0: FREE}, {0: FREE}), decomposed=decomposed)
    answer, sgd = run(driver, path, batches, rate=0.3, state=True), torch.optim.SGD(model.parameters(), 0.3)
    for batch, got in zip(batches, answer["Calls"], strict=True):
        sgd.zero_grad()
        (want := model(*batch)).backward()
        sgd.step()
        assert distance(got["Outputs"], want) < 1e-5
    state = model.state_dict()
    assert distance([answer["State"][name] for name in state], list(state.values())) < 1e-5


Pair = collections.namedtuple("Pair", "first second")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="Pair")


@dataclasses.dataclass
class Result:
    total: torch.Tensor
    rest: dict
    absent: None = None


torch.export.register_dataclass(Result, serialized_type_name="Result")


def test_names_come_from_pythons_structures(driver, tmp_path):
    class Named(nn.Module):
        def forward(self, pair, scale, items, *, options):
            total = (pair.first + pair.second + items[1]) * scale
            return Result(total, {"parts": (items[0] + options["shift"], None), "count": 3})

    x = torch.ones(2)
    args, kwargs = (Pair(x + 1, x + 2), 0.5, [x + 3, x + 4]), {"options": {"shift": x + 5, "mode": "fast"}}
    torch.export.save(torch.export.export(Named(), args, kwargs), tmp_path / "named.pt2")
    answer = run(driver, tmp_path / "named.pt2", [[x + i for i in range(1, 6)]])
    assert distance(answer["Calls"][0]["Outputs"], Named()(*args, **kwargs)) == 0
    assert answer["Signature"].splitlines()[1:] == [
        "  inputs   pair.first f32[2]",
        "           pair.second f32[2]",
        "           items.0 f32[2]",
        "           items.1 f32[2]",
        "           options.shift f32[2]",
        "  frozen   scale=0.5",
        '           options.mode="fast"',
        "  outputs  total f32[2]",
        "           rest.parts.0 f32[2]",
        "           rest.parts.1 None",
        "           rest.count s64[]",
    ]


def test_sizes_are_refused_as_pytorch_refuses_them(driver, save):
    class Sized(nn.Module):
        def forward(self, x, y, z):
            return x * 2 if z.shape[0] % 2 == 0 else x, y + 1

    n = Dim("n", min=4, max=9)
    free = ({0: n}, {0: n, 1: 2 * Dim("m")}, {0: Dim.AUTO})
    path = save(Sized(), torch.ones(5, 1), torch.ones(5, 6), torch.ones(4), free=free)
    reference = torch.export.load(path).module()
    for sizes, message in [
        ([(5, 2), (5, 6), (4,)], "dimension 1 of x is 2, but the export froze it at 1; .* size 2 or more"),
        ([(3, 1), (3, 6), (4,)], r"dimension 0 of x is 3, and the export needs 4 <= s\d+ <= 9"),
        ([(10, 1), (10, 6), (4,)], "dimension 0 of x is 10, and the export needs"),
        ([(5, 1), (6, 6), (4,)], "dimension 0 of y is 6, and must be 5"),
        ([(5, 1), (5, 6), (5,)], r"the export assumed that .*'z'.* % 2\) == 0"),
    ]:
        inputs = [torch.ones(size) for size in sizes]
        with pytest.raises((AssertionError, RuntimeError)):
            reference(*inputs)
        with pytest.raises(Refused, match=message):
            run(driver, path, [inputs])
    with pytest.raises(Refused, match=r"dimension 1 of y is 7, and must be of the form 2\*s"):
        run(driver, path, [(torch.ones(5, 1), torch.ones(5, 7), torch.ones(4))])
    check(driver, path, Sized(), (torch.ones(9, 1), torch.ones(9, 2), torch.ones(8)))


def test_unsupported_ops_are_all_listed_at_load(driver, save):
    def odd(_, x):
        inner = torch.cond(x.sum() > 0, lambda x: x.lgamma(), lambda x: x.digamma(), (x,))
        return torch.linalg.det(x) + torch.linalg.det(inner)

    with pytest.raises(Refused) as refusal:
        run(driver, save(Module(odd), torch.ones(2, 2)))
    listed = re.findall(r"  (\S+), (\d) calls?, as at test_exported.py:\d+", str(refusal.value))
    assert listed == [("aten.digamma", "1"), ("aten.lgamma", "1"), ("aten.linalg_det", "2")]


def test_no_pickle_is_opened(driver, save, tmp_path):
    model, x = nn.Linear(2, 2), torch.ones(2)
    path = save(model, x)
    data, info = bytearray(path.read_bytes()), zipfile.ZipFile(path).read("model/data/sample_inputs/model.pt")
    data[data.index(info) : data.index(info) + len(info)] = bytes(len(info))  # so that reading it fails its checksum
    path.write_bytes(data)
    check(driver, path, model, (x,))
    torch.save(model.state_dict(), tmp_path / "state.pt")
    with pytest.raises(Refused, match="a pickle from torch.save"):
        run(driver, tmp_path / "state.pt")


def test_a_file_without_checksums(driver, save):
    model, x = nn.Linear(2, 2), torch.ones(2)
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        check(driver, save(model, x), model, (x,))


def test_the_notebook(kernelspec):
    everything = "".join(text(cell) for cell in run_notebook(NOTEBOOKS / "06-exported.ipynb").cells)
    rows = torch.from_numpy(np.loadtxt(NOTEBOOKS / "digits.csv", delimiter=",", skiprows=1, dtype=np.float32))[::5]
    logits = torch.export.load(NOTEBOOKS / "digits.pt2").module()(rows[:, :64])["logits"]
    assert f"highest: {(logits.argmax(1) == rows[:, 64]).sum()} of 360 are right" in everything
    assert re.search(r"inputs +pixels f32\[s\d+,64\]", everything) and "blocks.0.attention" in everything
    assert re.search(r"export_digits.py:\d+ +.*mixed = nn.functional.scaled_dot", everything)
    assert "dimension 1 of pixels is 63, but the export froze it at 64" in everything
    before, after = map(int, re.findall(r"inverted: (\d+) of 360", everything))
    assert before < 120 and after > 300


def test_the_committed_archives_name_no_folder():
    for path in [NOTEBOOKS / "digits.pt2", *(ROOT / "tensorrt/model/testdata").glob("*.pt2")]:
        files = set(re.findall(rb'File \\"([^"]*)\\"', path.read_bytes()))
        assert files and [name for name in files if b"/" in name and not name.startswith(b"torch/")] == []


def attention_with_dropout(m, x):
    return nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5 if m.training else 0.0)


@pytest.mark.parametrize(
    ("layer", "training", "decomposed", "refused"),
    [
        (nn.Dropout(0.3), True, False, "eval"),
        (nn.Dropout(0.3), False, False, "train"),
        (nn.Dropout(0.3), False, True, "train"),
        (nn.Dropout1d(0.3), True, True, "eval"),
        (nn.Dropout(0.0), True, False, None),
        (nn.BatchNorm1d(4), True, True, "eval"),
        (nn.BatchNorm1d(4), False, False, "train"),
        (nn.BatchNorm1d(4), False, True, "train"),
        (nn.BatchNorm1d(4, track_running_stats=False), False, False, None),
        (nn.InstanceNorm1d(4), True, True, None),
        (nn.InstanceNorm1d(4, track_running_stats=True), True, False, "eval"),
        (nn.LSTM(4, 4, 2, dropout=0.3), False, False, "train"),
        (Module(attention_with_dropout), True, False, "eval"),
        (Module(lambda _, x: torch.bernoulli(x.sigmoid())), True, False, None),
    ],
)
def test_a_mode_that_the_export_fixed_cannot_be_switched(driver, save, layer, training, decomposed, refused):
    path = save(nn.Sequential(layer).train(training), torch.randn(2, 4, 4), decomposed=decomposed)
    for switch in ["train", "eval"]:
        if switch == refused:
            with pytest.raises(Refused, match=rf"model.pt2 was exported with its .* in 0 .*call {switch}\(\)"):
                run(driver, path, switch=switch)
        else:
            run(driver, path, switch=switch)


def test_an_op_that_would_compute_wrongly_in_a_widened_dtype_is_refused(driver, save):
    model = Module(lambda _, x: x.sum(dtype=torch.uint16))
    with pytest.raises(Refused, match="aten.sum giving uint16"):
        run(driver, save(model, torch.arange(3)))
