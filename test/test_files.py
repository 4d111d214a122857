"""safetensors, NumPy and Pillow judge what gotpu reads and saves. gotpu's side is cells, which `gotpu run` runs."""

import io
import json
import struct
import subprocess
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from safetensors import safe_open
from safetensors.torch import load_file, save_file

# Each file of "in" is loaded, and saved to "out" under a name with each of some endings.
COPY = """
import ("os"; "path/filepath")
files, _ := os.ReadDir("in")
for _, file := range files {
    tensors, err := load(filepath.Join("in", file.Name()))
    for _, ending := range endings {
        if err == nil { err = checkpoint.Save(filepath.Join("out", file.Name()+ending), tensors) }
    }
    if err != nil { panic(err) }
}
"""


@pytest.fixture
def run(gotpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()

    def cells(text):
        (tmp_path / "cells.go").write_text(text)
        subprocess.run([gotpu, "run", "cells.go"], check=True, timeout=120)

    return cells


def bits(t):
    return t.dtype, t.shape, t.reshape(-1).view(torch.uint8).tolist()


def test_safetensors(run):
    torch.manual_seed(0)
    noise = torch.randint(0, 256, (3, 2, 16), dtype=torch.uint8)
    names = "uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 float8_e4m3fn float8_e5m2 complex64"
    same = {name: noise.view(getattr(torch, name)).clone() for name in names.split()}
    same |= {"bool": noise > 99, "scalar": torch.tensor(1.5), "empty": torch.zeros(0, 2), "größe <&>": torch.ones(1)}
    widened = {
        "u16": (noise.view(torch.uint16), torch.int32),
        "u32": (noise.view(torch.uint32), torch.int64),
        "u64": ((noise >> 1).view(torch.uint64), torch.int64),
        "e8m0": (torch.arange(255, dtype=torch.uint8).view(torch.float8_e8m0fnu), torch.bfloat16),
    }
    others = {name: t.clone() for name, (t, _) in widened.items()} | {"f4": noise.view(torch.float4_e2m1fn_x2).clone()}
    save_file(same | others, "in/all", {"note": "kept"})
    run('load, endings := checkpoint.Load, []string{""}' + COPY)
    want = same | {name: t.to(dtype) for name, (t, dtype) in widened.items()} | {"f4": noise}
    assert {name: bits(t) for name, t in load_file("out/all").items()} == {name: bits(t) for name, t in want.items()}


def test_shards_go_to_transformers_and_back(run, tmp_path):
    from transformers import GPT2Config, GPT2Model

    model = GPT2Model(GPT2Config(n_layer=2, n_embd=8, n_head=2, vocab_size=50, n_positions=8))
    model.save_pretrained("in", max_shard_size=3000)
    model.config.save_pretrained("out")
    run("""
        weights, err := checkpoint.Load("in")
        for i := 0; i < 2 && err == nil; i++ { err = checkpoint.SaveSharded("out", weights, 2000) }
        if err != nil { panic(err) }""")
    assert min(len(list(tmp_path.glob(folder + "/*.safetensors"))) for folder in ("in", "out")) > 2
    torch.testing.assert_close(GPT2Model.from_pretrained("out").state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_run_resumes_in_another_process(run):
    cells = """
        import ("errors"; "io/fs")
        type Net struct { Hidden, Out *nn.Linear; Drop *nn.Dropout }
        net := &Net{nn.NewLinear(4, 8), nn.NewLinear(8, 1), nn.NewDropout(0.5)}
        opt := optim.NewAdamW(nn.Parameters(net), 0.01)
        opt.Schedule = optim.Cosine(6, 0)
        done, err := checkpoint.LoadRun(path, net, opt)
        if err != nil && !errors.Is(err, fs.ErrNotExist) { panic(err) }
        for step := done; step < last; step++ {
            opt.ZeroGrad()
            net.Out.Forward(net.Drop.Forward(net.Hidden.Forward(tensor.Randn(5, 4)))).Pow(2).Mean().Backward()
            opt.Step()
            if err := checkpoint.SaveRun(path, step+1, net, opt); err != nil { panic(err) }
        }"""
    for path, last in [("whole", 6), ("parts", 3), ("parts", 6)]:
        run(f'path, last := "{path}", {last}' + cells)
    with open("whole", "rb") as whole, open("parts", "rb") as parts, safe_open("parts", "pt") as saved:
        assert whole.read() == parts.read()
        assert json.loads(saved.metadata()["gotpu.run"])["step"] == saved.get_tensor("optimizer.0.steps") == 6
        assert saved.get_tensor("model.Hidden.weight").shape == (8, 4)


def test_numpy(run):
    values = np.random.default_rng(0).uniform(0, 120, (2, 3, 4))
    arrays = {"scalar": np.array(2.5), "empty": np.zeros((2, 0)), "a/größe": np.arange(3)}
    for code in "b1 u1 i1 u2 i2 u4 i4 u8 i8 f2 f4 f8 c8 c16 M8[s] m8[ns]".split():
        numbers = values * (1 - 2j) if code[0] == "c" else values if code[0] == "f" else values.astype(int) - 1
        for order in "<>":
            for layout in "CF":
                arrays[f"{code} {order == '<'} {layout}"] = numbers.astype(order + code, order=layout)
    arrays = {name: a.clip(max=2**62).astype(a.dtype) if name[:2] == "u8" else a for name, a in arrays.items()}
    np.savez("in/plain", **arrays)
    np.savez_compressed("in/compressed", **arrays)
    for version in (1, 2, 3):
        with open(f"in/v{version}.npy", "wb") as file:
            np.lib.format.write_array(file, arrays["c8 False F"], (version, 0))
    run('load, endings := checkpoint.Load, []string{""}' + COPY)
    widened = {"u2": "i4", "u4": "i8", "u8": "i8", "M8": "i8", "m8": "i8"}
    for file in ("out/plain.npz", "out/compressed.npz"):
        with np.load(file) as saved:
            assert sorted(saved) == sorted(arrays)
            for name, a in arrays.items():
                want = a.astype(widened.get(a.dtype.str[1:3], a.dtype.newbyteorder("<")))
                np.testing.assert_array_equal(saved[name], want, err_msg=name, strict=True)
    for version in (1, 2, 3):
        np.testing.assert_array_equal(np.load(f"out/v{version}.npy", mmap_mode="r"), arrays["c8 False F"])


IMAGES = """
func load(path string) (map[string]*tensor.Tensor, error) {
    rgb, err := data.ReadImage(path)
    rgba, _ := data.ReadImageAs(data.RGBA, path)
    gray, _ := data.ReadImageAs(data.Gray, path)
    return map[string]*tensor.Tensor{"RGB": rgb, "RGBA": rgba, "L": gray}, err
}
endings := []string{".npz"}
"""


def picture(width=37, height=21):
    """Noise in blocks, so that colours have sharp edges."""
    blocks = np.random.default_rng(1).integers(0, 256, (height, width, 4), dtype=np.uint8)
    return Image.fromarray(blocks.repeat(3, 0).repeat(3, 1)[:height, :width])


def orientation(n, endian="<"):
    exif = Image.Exif()
    exif.endian, exif[0x10F], exif[0x112] = endian, "maker", n
    return exif


def apart_from_pillow(folder):
    """Gives each file's greatest and mean difference in each mode, in levels of 255."""
    for file in sorted(folder.glob("in/*")):
        with Image.open(file) as opened, np.load(f"out/{file.name}.npz") as got:
            upright = ImageOps.exif_transpose(opened).convert("RGBA")
            for mode in got:
                want = np.atleast_3d(upright.convert(mode)).transpose(2, 0, 1)
                assert got[mode].shape == want.shape and got[mode].dtype == np.float32, file.name
                apart = abs(got[mode] * 255 - want)
                yield file.name, mode, apart.max(), apart.mean()


def test_png(run, tmp_path):
    rgba = picture()
    for mode in ("1", "L", "LA", "P", "RGB", "RGBA"):
        rgba.convert(mode).save(f"in/{mode}.png")
    for depth in (1, 2, 4):
        rgba.convert("RGB").quantize(2**depth).save(f"in/P{depth}.png", bits=depth)
    rgba.quantize(50).save("in/P with alpha.png")
    for mode in ("L", "RGB"):
        rgba.convert(mode).save(f"in/{mode} keyed.png", transparency=rgba.convert(mode).getpixel((0, 0)))
    for n in range(1, 9):
        rgba.save(f"in/turned {n}.png", exif=orientation(n))
    rgba.save("in/animated.png", save_all=True, append_images=[rgba.rotate(180)])
    run(IMAGES + COPY)
    for name, mode, greatest, _ in apart_from_pillow(tmp_path):
        assert greatest < (0.51 if mode == "L" else 1e-4), (name, mode)  # Pillow rounds its greys


def test_png_of_16_bits(run):
    """Pillow writes only grey ones, and reads the others' high bytes."""
    levels = np.random.default_rng(2).integers(0, 65536, (5, 7, 4), dtype=np.uint16)
    Image.fromarray(levels[..., 0]).save("in/0.png")
    kinds = {0: [0, 0, 0], 4: [0, 0, 0, 1], 2: [0, 1, 2], 6: [0, 1, 2, 3]}
    for kind in (4, 2, 6):
        rows = b"".join(b"\0" + row[:, sorted(set(kinds[kind]))].astype(">u2").tobytes() for row in levels)
        chunks = [b"IHDR" + struct.pack(">IIBB3x", 7, 5, 16, kind), b"IDAT" + zlib.compress(rows), b"IEND"]
        with open(f"in/{kind}.png", "wb") as file:
            file.write(b"\x89PNG\r\n\x1a\n")
            file.writelines(struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
        with Image.open(f"in/{kind}.png") as opened:
            np.testing.assert_array_equal(opened, levels[..., kinds[kind]] >> 8)
    run(IMAGES + COPY)
    for kind, channels in kinds.items():
        with np.load(f"out/{kind}.png.npz") as got:
            want = levels[..., channels].transpose(2, 0, 1) / np.float32(65535)
            np.testing.assert_array_equal(got["RGBA"][: len(channels)], want)


def test_jpeg(run, tmp_path):
    rgb = picture().convert("RGB")
    for sampling in ("4:4:4", "4:2:2", "4:2:0"):
        for size in [(37, 21), (32, 16), (3, 2), (1, 1)]:
            name = f"in/{sampling.replace(':', '')} {size}"
            rgb.crop((0, 0, *size)).save(name + ".jpg", subsampling=sampling)
            rgb.crop((0, 0, *size)).save(name + " progressive.jpg", subsampling=sampling, progressive=True)
    rgb.convert("L").save("in/grey.jpg")
    rgb.save("in/rgb.jpg", keep_rgb=True)
    rgb.save("in/restarts.jpg", restart_marker_blocks=1, optimize=True, quality=100)
    rgb.save("in/two.jpg", "MPO", save_all=True, append_images=[rgb.rotate(180)])
    for n in range(10):
        rgb.save(f"in/turned {n}.jpg", exif=orientation(n, "<>"[n % 2]))
    first, exif = io.BytesIO(), b"Exif\0\0" + orientation(6).tobytes().removeprefix(b"Exif\0\0")
    rgb.save(first, "JPEG", xmp=b"<x:xmpmeta xmlns:x='adobe:ns:meta/'/>")
    head, table, tail = first.getvalue().partition(b"\xff\xdb")
    segment = b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif
    (tmp_path / "in/turned after XMP.jpg").write_bytes(head + segment + table + tail)
    inks, tall = io.BytesIO(), io.BytesIO()
    Image.frombytes("CMYK", rgb.size, picture().tobytes()).save(inks, "JPEG")
    adobe = b"Adobe\0\x64\0\0\0\0\0"
    assert adobe in inks.getvalue()
    (tmp_path / "in/cmyk.jpg").write_bytes(inks.getvalue())
    (tmp_path / "in/cmyk unmarked.jpg").write_bytes(inks.getvalue().replace(b"\xff\xee\0\x0e" + adobe, b""))
    (tmp_path / "in/ycck.jpg").write_bytes(inks.getvalue().replace(adobe, adobe[:-1] + b"\2"))
    # Turning a 4:2:2 photograph without loss makes it 4:4:0, which Pillow does not write.
    rgb.crop((0, 0, 16, 16)).save(tall, "JPEG", subsampling="4:2:2")
    assert b"\3\1\x21\0" in tall.getvalue()
    (tmp_path / "in/440.jpg").write_bytes(tall.getvalue().replace(b"\3\1\x21\0", b"\3\1\x12\0"))
    run(IMAGES + COPY)
    # The standard lets inverse transforms differ by a level in each component, and blue is Y + 1.772 Cb.
    for name, mode, greatest, mean in apart_from_pillow(tmp_path):
        assert greatest < 3.01 and mean < (0.5 if mode == "L" else 0.2), (name, mode)
