"""The REPL on a pseudo-terminal, and the commands that print plain text."""

import json
import os
import re
import signal
import subprocess
import termios

import nbformat
import pexpect
import pytest

from terminal import DOWN, ESC, F2, F3, F4, F5, LEFT, RIGHT, SHIFT_TAB, UP, Terminal, Tmux, pasted


@pytest.fixture
def start(gotpu, tmp_path):
    """Starts REPLs that share a folder and a history."""
    started = []

    def start(*args, **env):
        env = {
            "GOTPU_HISTORY": str(tmp_path / "history"),
            "GOTPU_CACHE_SHARED": "off",
            "GOTPU_CACHE_REMOTE": "off",
            **env,
        }
        started.append(Terminal([gotpu, *args], tmp_path, env))
        started[-1].type("", "[1] ")
        return started[-1]

    yield start
    for t in started:
        t.child.close(force=True)


def test_repl(start):
    t = start()
    t.type("", "emulated v6e · strict mode")
    t.type("x := tensor.One\t(2)\r", "[2] ")
    t.type("for range 2 {\rx = x.Add(1)\r}\r", "[3] ")
    t.type("%mode fuse\r", "emulated v6e · fuse mode")
    t.type("x.MatMul(tensor.Ones(3))\r", "[5] ")
    t.type("\x1b[A" + "\x7f" * 3 + "2))\r", "[6] ")
    t.type('\x1b[200~fmt.Println("spin" + "ning")\rfor {}\x1b[201~\r', "spinning")
    t.type("\x03", "[7] ", in_cell=True)
    t.type("for i := range 40 { fmt.Println(i) }\r", "[8] ")
    t.type("abandoned\x03x\r", "[9] ")
    lines = t.lines()
    assert lines[3:13] == [
        "[1] x := tensor.Ones(2)",
        "[2] for range 2 {",
        "        x = x.Add(1)",
        "    }",
        "[3] %mode fuse",
        "[4] x.MatMul(tensor.Ones(3))",
        "[4]:1: MatMul: inner sizes differ: f32[2] × f32[3]",
        "    x.MatMul(tensor.Ones(3))",
        "[5] x.MatMul(tensor.Ones(2))",
        "f32[] 6",
    ]
    assert any(line.endswith(": interrupted") for line in lines) and "f32[2] [3 3]" in lines
    assert lines[lines.index("0") :][:40] == [str(i) for i in range(40)]
    assert t.leave() == 0


def test_help_and_an_interrupted_read(start):
    t = start()
    t.type("tensor.Ara\t", "func Arange(bounds ...any) *Tensor")
    t.type("\x03?strings.Repeat\r", "Repeat returns")
    t.type('fmt.Println("read" + "ing"); bufio.NewReader(os.Stdin).ReadString(10)\r', "reading")
    t.type("\x03", "[3] ", in_cell=True)
    assert "[2]:1: interrupted" in t.lines()
    t.type("6 * 7\r", "42")


def test_go_is_indented_and_coloured_as_it_is_typed(start):
    t = start()
    t.type("switch n := 3; n {\rcase 3: // three\rfmt.Println(1 +\r2, `a\r}`)\rdefault:\r}", "    default:")
    t.until(lambda lines: lines[9] == "    }")
    assert t.lines()[3:10] == [
        "[1] switch n := 3; n {",
        "    case 3: // three",
        "        fmt.Println(1 +",
        "            2, `a",
        "    }`)",
        "    default:",
        "    }",
    ]
    colours = [t.screen.buffer[y][x].fg for y, x in [(3, 4), (3, 11), (3, 16), (7, 4)]]
    assert colours == ["magenta", "default", "brown", "green"]
    t.type("\r", "3 a")


def test_the_menu_has_signatures_and_types_what_is_chosen(start):
    t = start()
    t.type("x := tensor.Ones(2); x.Ma\t", "  Maximum")
    assert "  MatMul      func (t *Tensor) MatMul(other *Tensor) *Tensor" in t.lines()
    t.type("\t\t", "MatMul returns the matrix product")
    assert t.lines()[3].endswith("x.MatMul") and t.lines()[5].startswith("> MatMul ")
    t.type("\x07\tx", "  Max ")
    t.until(lambda lines: not any("MatMul" in line for line in lines))
    t.type(DOWN + DOWN + "\r(", "func (t *Tensor) Maximum(other any) *Tensor")
    t.type("7)\r", "f32[2] [7 7]")
    t.type("x.Tanh?\r", "Tanh returns")


def test_readline_keys_wide_characters_and_a_paste(start):
    t = start()
    t.type('"世界" + wrong\x17"e\u0301"\x01len(\x05)' + LEFT * 3, '[1] len("世界" + "é")')
    t.until(lambda _: t.screen.cursor.x == len('[1] len("wide" + "'))
    t.type("\r", "9")
    t.type(pasted("a := 1\r\nfor range 2 {\r\n\ta *= 3\r\n}\r\na // \a\r\n"), "    a // ␇")
    assert "        a *= 3" in t.lines() and "[3]" not in t.lines()
    # Enter adds a line, unless the cursor is on the last.
    t.type(UP * 3 + "\x05\ra++\x1b>\r", "13")
    t.type(pasted("x" * (1 << 20) + "y"), "Nothing is pasted")
    t.type("\x1b\r5\r", "5")


def test_history_is_saved_shared_and_searched(start, tmp_path):
    one, two = start(), start()
    one.type('fmt.Println("from one")\r', "[2] ")
    two.type("total := 40\r", "[2] ")
    one.type(' token := "secret"\r', "[3] ")
    two.type("for range 2 {\rtotal++\r}\r", "[3] ")
    one.child.kill(signal.SIGKILL)
    assert two.leave() == 0 and "secret" not in (tmp_path / "history").read_text()

    t = start()
    t.type("\x12total", "search: total")
    assert t.lines()[3] == "[1] for range 2 {"
    t.type("\x12", "[1] total := 40")
    t.type("z", "no match for: totalz")
    t.type("\x7f\x12\r\r", "[2] ")
    t.type("fo" + UP + "\r", "[3] ")
    t.type("total * 1\r", "42")
    t.type("fmt.P", '[4] fmt.Println("from one")')
    t.type(RIGHT + "\r", "from one")


def test_a_history_of_another_kind_is_left_alone(start, tmp_path):
    (tmp_path / "history").write_text("ls -l\n")
    t = start()
    t.type("6 * 7\r", "42")
    assert "some other kind of file" in "".join(t.lines()) and (tmp_path / "history").read_text() == "ls -l\n"


def test_an_editor_changes_the_cell(start, tmp_path):
    (tmp_path / "my editor").write_text('grep -q 6 "$2" && printf "%s\\r\\n" "$(cat "$2") $1" > "$2"')
    t = start(VISUAL="", EDITOR="sh 'my editor' '* 7'")
    t.type("5\x18\x05", "the editor \"sh 'my editor' '* 7'\" failed")
    t.type("\x7f6\x18\x05", "[1] 6 * 7")
    t.type("\r", "42")


def test_the_status_line_follows_the_session(start):
    t = start("--chip", "v5e")
    t.type("x := tensor.Ones(3, 5); y := tensor.Ones(3, 5)\r", "[2] ")
    t.type("", "emulated v5e · strict mode · modelled HBM 4.0 KiB/15.8 GiB · 1 cache hit")
    t.type(SHIFT_TAB, "emulated v5e · debug mode")
    t.type(SHIFT_TAB + "%mode\r", "fuse")
    # Only the collector finds this one dead.
    t.type("all := []*tensor.Tensor{tensor.Ones(1 << 20)}; tpu.Synchronize()\r", "[4] ")
    t.type("all = nil\r", "[5] ")
    t.type("", "emulated v5e · fuse mode · modelled HBM 4.0 KiB/15.8 GiB")


@pytest.mark.parametrize(
    ("backend", "banner", "status"),
    [
        ("dry", "Go on the dry backend", "dry v6e · "),
        ("xla", "Go on the xla backend, on its cpu platform", "xla cpu as v6e · "),
    ],
)
def test_the_backend_in_use_is_named(start, backend, banner, status):
    t = start("--backend", backend)
    t.type("", status)
    assert t.lines()[1].startswith(banner) and "emulated" not in "".join(t.lines())


def test_the_browsers(start):
    t = start("--mode", "fuse")
    t.type("small := tensor.Ones(2); grid := tensor.Arange(6000).Reshape(2, 100, 30).Add(1)\r", "[2] ")
    t.type("w := tensor.Ones(8, 8); loss := w.MatMul(w).Tanh().Sum()\r", "[3] ")
    t.type("draft" + F2, "> small ")
    t.type("/gri\r", "min 1, max 6000, mean 3000")
    t.type("\r]" + DOWN + RIGHT, "grid s64[2,100,30] at [1, :, :]")
    t.until(lambda lines: ["1", "3032", "3033"] in [line.split()[:3] for line in lines])
    t.type(F3, "[2] in fuse mode on the emulated backend: 4 ops")
    t.type("\r" + DOWN, "written to HBM because: ")
    t.until(lambda lines: any(re.match(r"> +2 +matmul +f32\[8,8\]", line) for line in lines))
    t.type(LEFT, "[1] in fuse mode")
    t.type(F4, "HBM on emulated v6e (modelled)")
    t.type("", "> grid ")
    t.type(RIGHT + RIGHT, "The peak of [2]")
    t.type(F5, "Compile cache of the emulated backend: 2 compiles")
    t.type(RIGHT, "why: ")
    t.type(ESC, "[3] draft")
    assert t.output.count(b"\x1b[?1049h") == t.output.count(b"\x1b[?1049l") == 1


def test_no_color(start):
    for env, coloured in [({"NO_COLOR": ""}, True), ({"NO_COLOR": "1"}, False)]:
        t = start(**env)
        t.type('missing("text", 1)\r', "[2] ")
        t.type("tensor.One\t\t", "> Ones ")
        t.type("\x03" + F4, "HBM on emulated")
        assert bool(re.search(rb"\x1b\[[\d;]*[1-9][\d;]*m", t.output)) == coloured


def test_goroutines_print_above_the_prompt(start, tmp_path):
    t = start()
    wait = 'for { if _, err := os.Stat("go"); err == nil { break }; time.Sleep(1e6) }'
    t.type(f'go func() {{ {wait}; fmt.Print("one\\ntwo\\nthr") }}()\r', "[2] ")
    t.type("6 *", "[2] 6 *")
    (tmp_path / "go").touch()
    t.until(lambda lines: lines[5:8] == ["one", "two", "[2] 6 *"])
    t.type(" 7\r", "42")
    assert t.lines()[5:10] == ["one", "two", "thr", "[2] 6 * 7", "42"]


def test_signals_lose_neither_the_session_nor_the_terminal(start):
    t = start()
    t.type('x := 42; fmt.Println("spin" + "ning"); for {}\r', "spinning")
    t.type("\x03\x03\x03", "[2] ", in_cell=True)
    t.child.kill(signal.SIGINT)
    t.type("x\r", "42")
    t.type("", "[3] ")
    t.child.kill(signal.SIGTERM)
    t.child.expect(pexpect.EOF)
    assert termios.tcgetattr(t.child.child_fd)[3] & termios.ECHO and t.child.wait() == 143


def test_resizing_in_tmux_leaves_one_prompt_and_all_of_the_scrollback(gotpu, tmp_path):
    with Tmux([gotpu], tmp_path, {"GOTPU_HISTORY": "off"}) as t:
        t.type("", "[1] ")
        t.type("for i := range 30 { fmt.Println(i) }\r", "[2] ")
        t.type(f'len("{"世界" * 20}")', "    界世界")
        for width, status in [(46, "strict · HBM ~"), (100, "medium precision"), (60, "strict · modelled")]:
            t.resize(width, 20)
            t.until(lambda lines, status=status: status in lines[-1] and "".join(lines).count("世") == 20)
        t.type(F2, "Variables hold 0 tensors")
        t.resize(100, 24)
        t.type("q", "emulated v6e")
        t.type("\r", "[3] ")
        assert t.lines()[4:-1] == [*map(str, range(30)), f'[2] len("{"世界" * 20}")', "120", "[3]"]


def test_a_report_fits_the_terminal_as_it_is_now(gotpu, tmp_path):
    with Tmux([gotpu], tmp_path, {"GOTPU_HISTORY": "off"}) as t:
        t.type("", "[1] ")
        t.type('m := map[string]*tensor.Tensor{"权重": tensor.Ones(300, 5)}\r', "[2] ")
        t.resize(50, 30)
        t.until(lambda lines: "HBM ~" in lines[-1])
        t.type("%hbm\r", "[3] ")
        assert t.lines()[-5:-2] == [
            "  owner   shape         in HBM  padding  made at",
            "  m.权重  f32[300,5]  12.0 KiB      51%  [1]:1",
            "  (no room for: kind, if row-major)",
        ]
        t.resize(120, 30)
        t.until(lambda lines: "medium precision" in lines[-1])
        t.type("%hbm\r", "[4] ")
        assert t.lines()[-3] == "  m.权重  variable  f32[300,5]  12.0 KiB      51%       152 KiB  [1]:1"


def test_save_writes_a_notebook_that_runs_the_same(start, gotpu, tmp_path):
    (tmp_path / "theirs.ipynb").write_text("theirs")
    t = start("--chip", "v4")
    t.type('x := tensor.Ones(2); fmt.Println("made")\r', "[2] ")
    t.type("missing\r", "[3] ")
    t.type('fmt.Println("spin" + "ning"); for {}\r', "spinning")
    t.type("\x03", "[4] ", in_cell=True)
    t.type(SHIFT_TAB + "x.Add(1)\r", "[5] ")
    t.type("%save theirs\r", "[5]:1: %save: theirs.ipynb is there already")
    t.type("%save my session\r", "Wrote my session.ipynb")
    assert (tmp_path / "theirs.ipynb").read_text() == "theirs"
    assert run(gotpu, "run", tmp_path / "my session.ipynb", "--output", tmp_path / "again.ipynb")[0] == 0
    for name in ["my session.ipynb", "again.ipynb"]:
        notebook = json.loads((tmp_path / name).read_text())
        assert not list(nbformat.validator.iter_validate(notebook))
        flags, made, missing, spun, key, result = nbformat.reads(json.dumps(notebook), 4).cells
        assert (flags.source, key.source) == ("%chip v4\n%backend emulated", "%mode debug")
        assert made.outputs[0].text == "made\n" and missing.outputs[0].ename == "CompileError"
        assert spun.metadata.tags == ["skip-execution"] and result.outputs[0].data["text/plain"] == "f32[2] [2 2]"


TRAINING = """curve := widgets.NewLossCurve(); for i := range widgets.Range("steps", 60) {
if curve.Add(60 - i); i%20 == 0 { fmt.Println("epoch", i/20) }; time.Sleep(10 * time.Millisecond) }"""


def test_live_output_is_redrawn_in_place(start):
    t = start()
    t.type(TRAINING.replace("\n", " ") + "\r", "[2] ")
    lines = t.lines()
    first = lines.index("step 60: loss 1")
    assert lines[first + 13].startswith("steps 100% │") and lines[first + 14 :][:3] == ["epoch 0", "epoch 1", "epoch 2"]
    assert sum(line.startswith(("step", "no steps")) for line in lines) == 2


def test_clearing_and_a_password(start, tmp_path):
    t = start()
    t.type('for i := range 3 { widgets.Clear(); fmt.Print("frame ", i, "\\nof 3") }\r', "[2] ")
    assert t.lines()[3].startswith("[1] for") and t.lines()[4:7] == ["frame 2", "of 3", "[2]"]
    t.type('word, _ := widgets.Password("Word: "); len(word)\r', "Word:")
    t.until(lambda _: not t.child.getecho())
    t.type("sesame\r", "[3] ", in_cell=True)
    t.type("%save kept\r", "Wrote kept.ipynb")
    kept = (tmp_path / "kept.ipynb").read_text()
    assert "6" in t.lines() and "sesame" not in kept + (tmp_path / "history").read_text() + t.output.decode()
    assert [output.text for output in nbformat.reads(kept, 4).cells[1].outputs] == ["frame 2\nof 3"]


def test_piped_live_output_comes_once(gotpu):
    status, out, _ = run(gotpu, stdin=TRAINING)
    lines = out.splitlines()
    assert status == 0 and "\x1b" not in out and len(lines) == 17 and lines[:3] == ["epoch 0", "epoch 1", "epoch 2"]
    assert lines[3].startswith("steps 100% │") and lines[4] == "step 60: loss 1"


def run(gotpu, *args, stdin="", **env):
    done = subprocess.run([gotpu, *args], input=stdin, capture_output=True, text=True, env={**os.environ, **env})
    return done.returncode, done.stdout, done.stderr


def test_piped_input_goes_on_after_an_error(gotpu):
    status, out, err = run(gotpu, stdin="x := []int{\n\t1,\n}\nmissing\n\nlen(x)")
    assert (status, out) == (1, "1\n") and err.startswith("[2]:1:1: undefined: missing")


def test_run_a_program(gotpu, tmp_path):
    program = tmp_path / "main.go"
    source = 'package main\nimport "flag"\nvar v = flag.Bool("v", false, "")\n'
    source += "func main() { flag.Parse(); fmt.Println(os.Args[1:], *v); os.Exit(3) }\n"
    for encoding in ["utf-8", "utf-8-sig", "utf-16"]:
        program.write_bytes(source.replace("\n", "\r\n").encode(encoding))
        assert run(gotpu, "run", program, "--mode", "fuse", "--", "-v") == (3, "[-v] true\n", "")


@pytest.mark.parametrize(
    ("args", "env", "mode"),
    [
        ([], {}, "strict"),
        ([], {"TORCH_TPU_DEFER_AND_FUSE": "1"}, "fuse"),
        ([], {"TORCH_TPU_LAUNCH_BLOCKING": "1"}, "debug"),
        ([], {"TORCH_TPU_LAUNCH_BLOCKING": "1", "GOTPU_MODE": "DeferAndFuse"}, "fuse"),
        (["--mode", "eager"], {"GOTPU_MODE": "fuse"}, "strict"),
    ],
)
def test_where_a_setting_comes_from(gotpu, args, env, mode):
    assert run(gotpu, *args, stdin="%mode", **env) == (0, mode + "\n", "")


def test_json_fields(gotpu):
    cells = (
        "x := tensor.Ones(3, 5)\n%hbm --json\n%graph --json\n%cache --json\n%layout --json f32[3,5]\n%inspect --json"
    )
    hbm, graph, cache, layout, link = map(json.loads, run(gotpu, "--chip", "v5e", stdin=cells)[1].splitlines())
    sizes = {"padded_bytes": 4 * 128 * 4, "unpadded_bytes": 60}
    chip = {"chip": "v5e", "backend": "emulated", "capacity_bytes": 16128 << 20, "live_bytes": 2048, "peak_bytes": 2048}
    assert hbm.items() >= chip.items() and layout.items() >= sizes.items()
    assert hbm["buffers"][0].items() >= {"owner": "x", "shape": "f32[3,5]", **sizes}.items()
    assert graph["executables"][0].items() >= {"key": cache["entries"][0]["key"], "ops": 1, "kernels": 1}.items()
    assert graph["executables"][0]["reason"] == "strict mode" and cache["compiles"] + sum(cache["hits"].values()) == 1
    assert link["url"].startswith("http://127.0.0.1:")


def test_mistakes_are_named(gotpu, tmp_path):
    (tmp_path / "cut.ipynb").write_text('{"cells": [')
    (tmp_path / "python.ipynb").write_text('{"nbformat": 4, "metadata": {"kernelspec": {"language": "python"}}}')
    for args, cause in [
        (["run", tmp_path / "none.go"], "no such file"),
        (["run", tmp_path / "cut.ipynb"], "not a notebook"),
        (["run", tmp_path / "python.ipynb"], "not in Go"),
        (["kernel", "-f", tmp_path / "cut.ipynb"], "not a Jupyter connection file"),
        (["main.go"], "use gotpu run FILE"),
        (["--chip", "v9"], '--chip: "v9" is not a chip'),
    ]:
        status, out, err = run(gotpu, *args)
        assert status != 0 and out == "" and cause in err


def test_the_inspect_flag_prints_a_link(gotpu):
    status, out, err = run(gotpu, "--inspect", "0", stdin="%inspect --json")
    assert status == 0 and err == f"The inspector is at {json.loads(out)['url']}\n"
