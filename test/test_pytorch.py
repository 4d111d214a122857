"""PyTorch is the judge of every op's arguments, values, dtypes, shapes and gradients."""

import random
import re
from zlib import crc32

import pytest
import torch

import exceptions
import manual
import samples
from conftest import ROOT
from examples import Examples
from programs import Driver, Program, decode, overload


def test_every_sample_agrees(findings):
    assert len(findings.failures) == 0, "\n".join(findings.failures[:50])


def test_every_op_was_compared(findings, schemas):
    assert {op for op, _, what in findings.counts if what == "shapes"} == set(schemas)
    valued = {op for op, _, what in findings.counts if what == "result" and not op.endswith(".out")}
    assert len([op for op in valued if not op.partition(".")[0].endswith("_")]) >= 450


def test_every_core_op_is_there(schemas):
    names = [name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    core = {name for name in names if torch.Tag.core in overload(name).tags}
    assert len(core) == 192
    assert core <= set(schemas)


def test_every_exception_is_still_needed(findings, schemas, one_in):
    names = {op.partition(".")[0] for op in schemas}
    assert [e.named for e in exceptions.EXCUSES if not any(re.fullmatch(e.ops, name) for name in names)] == []
    if one_in == 1:
        assert [e.named for i, e in enumerate(exceptions.EXCUSES) if i not in findings.excuses] == []


def test_the_manual_is_current(findings, schemas, one_in, request):
    """It tells of every sample, so a run of some can check only that it has their ops and dtypes."""
    page, text = ROOT / "docs/ops.md", manual.ops_page(findings, schemas)
    if request.config.getoption("--update"):
        page.write_text(text)
    written, seen = (
        dict(re.findall(r"^\| `(.*\))` \| \w* \| (.*) \| \w* \|$", t, re.M)) for t in (page.read_text(), text)
    )
    stale = "run: pytest test/test_pytorch.py --update"
    assert len(seen) == len(schemas) and list(written) == list(seen), stale
    assert [op for op in seen if not set(seen[op].split()) <= set(written[op].split())] == [], stale
    assert one_in > 1 or page.read_text() == text, stale


def test_every_op_has_pytorchs_arguments(schemas):
    def plain(param):
        param = re.sub(r"\(.*\)", "", param).replace("SymInt", "int").replace('"', "'").replace(",", ", ")
        kind, name, default = re.fullmatch(r"(\S+) (\w+)=?(.*)", param).groups()
        default = re.sub(r"^\[(\d)(, +\1)*\]$", r"\1", default).replace(" ", "").replace("long", "4")
        return re.sub(r"\[\d\]", "[]", kind), name, float(default) if re.fullmatch(r"[-\d.e]+", default) else default

    def params(schema):
        listed = schema[schema.index("(") + 1 : -1]
        return [p if p == "*" else plain(p) for p in re.split(r", (?![-\d])", listed)]

    for name, (_, schema) in schemas.items():
        theirs = params(str(overload(name)._schema).rpartition(" -> ")[0])
        for ours, wanted in zip(params(schema), theirs, strict=True):  # ours may have a default that theirs lacks
            assert ours == wanted or wanted[2] == "" and ours[:2] in (wanted[:2], (wanted[0] + "?", wanted[1])), schema


@pytest.mark.parametrize("equation", ["ij,jk->ik", "ij,jk->ijk", "ij,kl->ik", "ij,ij->", "ii,jk->jk"])
def test_autocast_narrows_an_einsum_only_if_it_is_a_product(driver, equation):
    p = Program()
    with torch.autocast("cpu"):
        want = p("einsum", equation, [torch.ones(3, 3), torch.ones(3, 3)])
    assert driver.run(p, [want])[0].dtype == want.dtype


def test_autocast_gives_pytorchs_dtypes(driver, findings, schemas):
    differ = []
    for op in schemas:
        for dtype in (torch.float32, torch.bfloat16):
            call = findings.example(op).map(
                lambda a, d=dtype: a.to(d) if getattr(a, "dtype", 0) == torch.float32 else a
            )
            p = Program()
            try:
                with torch.autocast("cpu"):
                    result = p(op, *call.args, **call.kwargs)
            except RuntimeError:
                continue
            first = result[0] if isinstance(result, tuple | list) else result
            if first is not None and not exceptions.excuse(call, "call"):
                reply = driver.ask(p.request([first], mode="fuse"))
                if reply.get("error") or [decode(a).dtype for a in reply["outputs"].values()] != [first.dtype]:
                    differ.append(f"{call}: {reply.get('error') or first.dtype}")
    assert not differ, "\n".join(differ)


def check(driver, program, expected, note):
    strict = driver.run(program, expected, mode="strict", precision="highest")
    fused = driver.run(program, expected, mode="fuse", precision="highest")
    for got, again, want in zip(strict, fused, expected, strict=True):
        torch.testing.assert_close(got, want.detach(), equal_nan=True, msg=lambda m: f"{note}\n{m}")
        torch.testing.assert_close(again, got, equal_nan=True, rtol=0, atol=0)


def random_view(p, r, x):
    dim = r.randrange(x.dim())
    match r.randrange(7):
        case 0:
            return p("transpose.int", x, dim, -1)
        case 1:
            return p("slice.Tensor", x, dim, r.randrange(x.shape[dim]), None, r.choice([1, 2]))
        case 2 if x.dim() > 1:
            return p("select.int", x, dim, r.randrange(x.shape[dim]))
        case 3 if x.dim() > 1:
            return p("diagonal", x, 0, 0, -1)
        case 4 if x.dim() < 4:
            return p("unfold", x, dim, min(2, x.shape[dim]), 2)
        case 5:
            return p("as_strided", x, list(x.shape[: dim + 1]), list(x.stride()[: dim + 1]))
    return p("reshape", x, [-1]) if r.random() < 0.5 else p("unsqueeze", x, dim)


@pytest.mark.parametrize("seed", range(60))
def test_writes_through_views_and_their_gradients(driver, seed):
    r = random.Random(seed)
    torch.manual_seed(seed)
    p = Program()
    leaves = [samples.t(*shape, dtype=torch.float64).requires_grad_() for shape in ([3, 4, 2], [])]
    views = [p("mul.Scalar", leaves[0], 1)]
    for _ in range(12):
        x = r.choice(views)
        match r.randrange(9):
            case 0:
                p("add_.Tensor", x, leaves[1])
            case 1:
                p("mul_.Scalar", x, 0.5)
            case 2:
                p("copy_", x, p("mean", r.choice(views)))
            case 3:
                p("index_put_", x, [torch.tensor([-1])], leaves[1], r.random() < 0.5)
            case 4:
                p("addcmul_", x, p("cos", p("clone", x)), leaves[1], value=0.5)
            case _:
                views.append(random_view(p, r, x))
    loss = p("sum", leaves[1])
    for x in views:
        loss = p("add.Tensor", loss, p("sum", p("sin", x)))
    slopes = p.differentiate(loss, leaves)
    curvature = p("add.Tensor", p("sum", p("square", slopes[0])), slopes[1])
    check(driver, p, views + slopes + p.gradients(curvature, leaves), p.steps)


def folding_view(p: Program, r: random.Random, x: torch.Tensor) -> torch.Tensor:
    """Takes a step of the kinds that fold into one another. It copies nothing, and drops few elements."""
    dim = r.randrange(x.dim())
    size = x.shape[dim]
    match r.randrange(7):
        case 0:
            return p("permute", x, r.sample(range(x.dim()), x.dim()))
        case 1 if size > 2:
            return p("slice.Tensor", x, dim, r.randrange(2), size - r.randrange(2), r.choice([1, 1, 1, 2, 3]))
        case 2 if x.dim() > 1 and size < 4:
            return p("select.int", x, dim, r.randrange(size))
        case 3 if x.dim() < 5:
            return p("unflatten.int", x, dim, [r.choice([n for n in range(1, size + 1) if size % n == 0]), -1])
        case 4 | 5 if dim > 0 and x.stride(dim - 1) == size * x.stride(dim):
            return p("view", x, [*x.shape[: dim - 1], -1, *x.shape[dim + 1 :]])
        case 6 if x.dim() < 4 and r.random() < 0.3:
            return p("expand", x, [2, *x.shape])
    return p("alias", x)


@pytest.mark.parametrize("seed", range(40))
def test_long_chains_of_views_and_their_gradients(driver: Driver, seed: int) -> None:
    r = random.Random(seed)
    torch.manual_seed(seed)
    p = Program()
    shape = r.choice([[720], [24, 30], [6, 10, 12]])
    leaves = [torch.randn(dims, dtype=torch.float64).requires_grad_() for dims in (shape, [])]
    views = [p("mul.Scalar", leaves[0], 1)]
    if seed % 4 == 0:  # The base is itself a view, and gets a gradient only when it is written.
        views = [p("detach", p("transpose.int", p("slice.Tensor", views[0], 0, 1), 0, -1))]
    for _ in range(50):
        views.append(folding_view(p, r, views[-1] if r.random() < 0.9 else r.choice(views)))
        if seed % 2 == 0 and r.random() < 0.1 and 0 not in views[-1].stride() and 0 not in views[-2].stride():
            p("add_.Tensor", views[-1], leaves[1])
    loss = p("add.Tensor", p("sin", leaves[1]), p("sum", p("sin", leaves[0])))
    for x in r.sample(views, 15):
        loss = p("add.Tensor", loss, p("sum", p("sin", x)))
    slopes = p.differentiate(loss, leaves + ([r.choice(views)] if seed % 2 else []))
    curvature = p("add.Tensor", p("sum", p("square", slopes[0])), slopes[1])
    offsets = [p("sym_storage_offset", x) for x in views]
    check(driver, p, views + offsets + slopes + p.gradients(curvature, leaves), p.steps)


@pytest.mark.parametrize("seed", range(24))
def test_pooling_of_long_lines_and_of_views(driver, seed):
    """OpInfo's samples are shorter than the emulator's tiles, and its windows smaller."""
    r = random.Random(seed)
    torch.manual_seed(seed)
    rank, dtype = 1 + seed % 3, r.choice([torch.float32, torch.float64, torch.bfloat16])
    plane = [*(r.randrange(4, 8) for _ in range(rank - 1)), r.choice([9, 1300])]
    size = [r.randrange(1, 4) for _ in plane]
    size[-1] = 600 if seed % 8 < 2 and plane[-1] > 600 else size[-1]
    stride, padding = [r.randrange(1, 4) for _ in plane], [r.randrange(n // 2 + 1) for n in size]
    leaf = torch.randint(-4, 5, [2, plane[-1], *plane[:-1], 3]).to(dtype).requires_grad_()
    p = Program()
    x = p("transpose.int", leaf, 1, -1)
    dilation = [r.choice([1, 1, 2]) if n < 3 else 1 for n in size]
    y, indices = p(f"max_pool{rank}d_with_indices", x, size, stride, padding, dilation, r.random() < 0.5)
    mean = p(
        f"avg_pool{rank}d", p("to.dtype", x, torch.float64), size, stride, padding, r.random() < 0.5, r.random() < 0.5
    )
    pooled = y if seed % 2 else mean
    loss = p("sum", p("mul.Tensor", pooled, torch.randint(-1, 2, pooled.shape).to(pooled.dtype)))
    check(driver, p, [y, indices, mean, *p.gradients(loss, [leaf])], p.steps)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("rows", "cols"), [(1, 5), (256, 512), (300, 530), (600, 270)])
def test_flash_attention(driver, rows, cols, causal):
    torch.manual_seed(rows)
    leaves = [torch.randn(2, heads, length, 8).requires_grad_() for heads, length in ((4, rows), (2, cols), (2, cols))]
    p = Program()
    y = p.flash(*leaves, causal)
    check(driver, p, [y, *p.gradients(p("sum", p("mul.Tensor", y, torch.randn_like(y))), leaves)], "flash attention")


@pytest.fixture(scope="module")
def examples(driver, findings, schemas):
    return Examples(driver, findings, schemas)


@pytest.mark.parametrize("mode", ["strict", "fuse"])
def test_padding_changes_no_op_or_gradient(driver, examples, mode):
    examples.hold(driver, lambda _: {"bounded": True}, mode=mode)


@pytest.mark.parametrize("mode", ["strict", "fuse"])
def test_sharding_changes_no_op_or_gradient(driver, examples, mode):
    with Driver(driver.process.args[0]) as several:
        examples.hold(several, lambda op: {"sharded": crc32(f"{op} {mode}".encode())}, mode=mode, devices="4")
