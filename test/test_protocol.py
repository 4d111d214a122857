"""Jupyter's messaging protocol: its own conformance suite, and then what that leaves out."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jupyter_core.paths
import jupyter_kernel_test
import psutil
import pytest
from jupyter_client import BlockingKernelClient, KernelManager

from test_jupyter import execute, kernel, value  # noqa: F401

# ruff: noqa: F811


@pytest.mark.usefixtures("kernelspec")
class TestConformance(jupyter_kernel_test.KernelTests):
    """Every sample is given, so nothing is skipped. The suite's other class is for protocol 5.5."""

    kernel_name, language_name, file_extension = "gotpu", "go", ".go"
    code_hello_world = 'fmt.Println("hello, world")'
    code_stderr = 'fmt.Fprintln(os.Stderr, "oops");'
    completion_samples = [
        {"text": "tensor.Zer", "matches": {"Zeros", "ZerosLike"}},
        {"text": "%res", "matches": {"%reset"}},
    ]
    complete_code_samples = ["1", "x := 1", "func f() {\n}", "%hbm", "!echo (", "tensor.Ones?"]
    incomplete_code_samples = ["func f() {", "1 +", "s := `a", "%%time"]
    invalid_code_samples = ["x := := 1", "1 2", "}"]
    code_page_something = "tensor.Zeros?"
    code_generate_error = 'panic("no")'
    code_execute_result = [{"code": "1+2+3", "result": "6"}, {"code": '"é"', "result": '"é"'}]
    code_display_data = [
        {"code": 'widgets.Show(widgets.HTML("<b>b</b>"))', "mime": "text/html"},
        {"code": "widgets.Show(widgets.Line([]int{1, 2}))", "mime": "image/png"},
    ]
    code_history_pattern = "1?2*"
    supported_history_operations = ("tail", "range", "search")
    code_inspect_sample = "tensor.Zeros"
    code_clear_output = "widgets.Clear()"


def printed(messages):
    return "".join(content["text"] for kind, content in messages if kind == "stream")


def until_idle(client, request):
    """Yields all that is published until a request is done."""
    while True:
        message = client.get_iopub_msg(timeout=60)
        if message["content"].get("execution_state") == "idle" and message["parent_header"].get("msg_id") == request:
            return
        yield message


def wait_for(client, kind):
    while (message := client.get_iopub_msg(timeout=60))["msg_type"] != kind:
        pass
    return message


@pytest.fixture
def other(kernel):
    """A second client of the same kernel, with an identity of its own."""
    client = BlockingKernelClient(connection_file=kernel[0].connection_file)
    client.load_connection_file()
    client.start_channels()
    client.wait_for_ready(timeout=60)
    yield client
    client.stop_channels()


def converse(client, code, *answers):
    """Returns the questions that a cell put, and what it printed."""
    request, questions = client.execute(code), []
    for answer in answers:
        question = client.get_stdin_msg(timeout=60)
        assert question["parent_header"]["msg_id"] == request
        questions.append((question["content"]["prompt"], question["content"]["password"]))
        client.input(answer)
    assert client.get_shell_msg(timeout=60)["content"]["status"] == "ok"
    return questions, printed((m["msg_type"], m["content"]) for m in until_idle(client, request))


def test_input_and_passwords(kernel):
    _, client = kernel
    code = 'name, _ := widgets.Input("Name? "); key, _ := widgets.Password("Key? "); fmt.Print(name, len(key));'
    assert converse(client, code, "Zoë", "hunter2") == ([("Name? ", False), ("Key? ", True)], "Zoë7")
    assert converse(client, "var a, b, c int; fmt.Scan(&a, &b, &c); fmt.Print(a*b*c);", "2 3", "7")[1] == "42"
    code = 'import "bufio"\nfor s := bufio.NewScanner(os.Stdin); s.Scan(); { fmt.Printf("%q", s.Text()) }'
    assert converse(client, code, "one", "", "\x04")[1] == '"one"""'

    _, messages = execute(
        client, '_, e := fmt.Scan(&a); _, f := widgets.Input(""); fmt.Print(e, f);', allow_stdin=False
    )
    assert printed(messages) == "EOF the front end that runs this cell takes no input"


def test_a_question_goes_to_one_client_and_can_be_interrupted(kernel, other):
    manager, client = kernel
    client.execute('answer := "none"\nanswer, _ = widgets.Input("?")\nanswer = "went on"')
    client.get_stdin_msg(timeout=60)
    other.input("not asked")
    assert wait_for(other, "execute_input")["parent_header"]["session"] == client.session.session
    manager.interrupt_kernel()
    assert client.get_shell_msg(timeout=60)["content"]["evalue"] == "[1]:2: interrupted"
    assert value(other, "answer") == '"none"' and not other.stdin_channel.msg_ready()

    # A program that waits for its user is not deadlocked, however long that takes.
    request = other.execute('package main\nimport "fmt"\nfunc main() { var n int; fmt.Scan(&n); fmt.Print(n + 1) }')
    other.get_stdin_msg(timeout=60)
    time.sleep(1.5)
    other.input("1")
    assert other.get_shell_msg(timeout=60)["content"]["execution_count"] == 3
    assert [m["content"]["text"] for m in until_idle(client, request) if m["msg_type"] == "stream"] == ["2"]


def test_user_expressions_and_silence(kernel):
    _, client = kernel
    expressions = {"sum": "x.Sum().Item()", "rich": 'widgets.HTML("<i>")', "loud": 'fmt.Print("unseen")'}
    expressions |= {"unknown": "y", "statement": "x = nil", "magic": "%reset", "panic": "x.MatMul(x)"}
    reply, messages = execute(client, "x := tensor.Ones(2, 3)", user_expressions=expressions)
    values = reply["user_expressions"]
    assert values["sum"] == {"status": "ok", "data": {"text/plain": "6"}, "metadata": {}}
    assert values["rich"]["data"]["text/html"] == "<i>" and printed(messages) == ""
    failures = {name: v["ename"] for name, v in values.items() if v["status"] == "error"}
    assert failures == dict.fromkeys(["unknown", "statement", "magic"], "CompileError") | {"panic": "TensorError"}

    # What a goroutine prints after a silent request still belongs to the last cell.
    cell = client.execute('later := make(chan bool)\ngo func() { <-later; time.Sleep(time.Second/4); print("late") }()')
    assert client.get_shell_msg(timeout=60)["content"]["execution_count"] == 2
    client.execute("close(later)", silent=True, user_expressions={"n": "x.Dim()"})
    assert wait_for(client, "stream")["parent_header"]["msg_id"] == cell
    assert client.get_shell_msg(timeout=60)["content"]["execution_count"] == 2
    assert execute(client, "1", store_history=False)[0]["execution_count"] == 2
    history = client.history(hist_access_type="tail", n=5, reply=True, timeout=60)["content"]["history"]
    assert [line for _, line, _ in history] == [1, 2]


def test_load_runs_a_file_and_fills_the_cell(kernel, tmp_path):
    _, client = kernel
    (tmp_path / "twice.go").write_text("func twice(n int) int { return 2 * n }\n")
    assert printed(execute(client, f"%cd {tmp_path}")[1]) == f"{tmp_path}\n"
    text = "// %load twice.go\nfunc twice(n int) int { return 2 * n }"
    assert execute(client, "%load twice.go")[0]["payload"] == [
        {"source": "set_next_input", "text": text, "replace": True}
    ]
    reply, messages = execute(client, "%load twice.go\ntwice(4)")
    assert reply["payload"] == [] and dict(messages)["execute_result"]["data"]["text/plain"] == "8"


def test_the_banner_names_the_backend_in_use(kernel):
    _, client = kernel
    for setting, words in [
        ("auto", "an emulated TPU v6e"),
        ("dry", "the dry backend"),
        ("xla", "xla backend (platform cpu"),
    ]:
        if setting != "auto":
            assert execute(client, "%backend " + setting)[0]["status"] == "ok"
        assert words in client.kernel_info(reply=True, timeout=60)["content"]["banner"]
        client.control_channel.send(client.session.msg("kernel_info_request"))
        assert words in client.get_control_msg(timeout=60)["content"]["banner"]


def test_a_thousand_queued_cells_are_answered_in_order(kernel):
    _, client = kernel
    execute(client, "n := 0")
    sent = [client.execute(f"n++; n - {i}" if i % 250 else "n++; panic(n)", stop_on_error=False) for i in range(1000)]
    results = [m["content"]["data"]["text/plain"] for m in until_idle(client, sent[-1]) if "data" in m["content"]]
    replies = [client.get_shell_msg(timeout=60) for _ in sent]
    assert [r["parent_header"]["msg_id"] for r in replies] == sent and results == ["1"] * 996
    assert [r["content"]["execution_count"] for r in replies] == list(range(2, 1002))


def test_a_million_lines(kernel):
    manager, client = kernel
    request = client.execute("for i := range 1_000_000 { fmt.Println(i) }")
    text = "".join(m["content"].get("text", "") for m in until_idle(client, request))
    assert text == "".join(f"{i}\n" for i in range(1_000_000))
    assert client.get_shell_msg(timeout=60)["content"]["status"] == "ok"

    # Without end, and wider. The kernel would grow by what it printed if it kept that.
    process = psutil.Process(manager.provisioner.pid)
    before, received, count = process.memory_info().rss, 0, 0
    request = client.execute('pad := strings.Repeat(" ", 4000)\nfor i := 0; ; i++ { fmt.Println(i, pad) }')
    rest, interrupted = "", False
    for message in until_idle(client, request):
        *lines, rest = (rest + message["content"].get("text", "")).split("\n")
        assert [int(line) for line in lines] == list(range(count, count + len(lines)))
        received, count = received + sum(map(len, lines)), count + len(lines)
        if received > 64 << 20 and not interrupted:
            assert process.memory_info().rss - before < 48 << 20
            manager.interrupt_kernel()
            interrupted = True
    assert client.get_shell_msg(timeout=60)["content"]["ename"] == "Interrupted"


def test_control_and_heartbeat_answer_while_a_command_runs(kernel):
    manager, client = kernel
    client.execute("!sleep 600 & echo $!; sleep 600")
    child = psutil.Process(int(wait_for(client, "stream")["content"]["text"]))
    client.control_channel.send(client.session.msg("kernel_info_request"))
    assert client.get_control_msg(timeout=60)["content"]["protocol_version"] == "5.4"
    with client.connect_hb() as heart:
        heart.rcvtimeo = 60_000
        for beat in [b"ping", b""]:
            heart.send(beat)
            assert heart.recv_multipart() == [beat]
    manager.interrupt_kernel()
    assert client.get_shell_msg(timeout=60)["content"]["ename"] == "Interrupted"
    wait_until_gone(child)


def wait_until_gone(process):
    deadline = time.monotonic() + 60
    try:
        while process.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.05)
    except psutil.NoSuchProcess:
        pass


@pytest.mark.parametrize(("transport", "scheme"), [("tcp", "hmac-sha256"), ("ipc", "hmac-sha512")])
def test_restart(kernelspec, transport, scheme):
    with tempfile.TemporaryDirectory() as folder:  # whose name is short enough for a socket's
        manager = KernelManager(kernel_name=kernelspec, transport=transport, connection_file=f"{folder}/k.json")
        manager.session.signature_scheme = scheme
        manager.start_kernel()
        client = manager.client()
        try:
            client.start_channels()
            for now in [False, True]:
                client.wait_for_ready(timeout=60)
                assert execute(client, "x")[0]["evalue"].startswith("[1]:1:1: undefined: x")
                assert value(client, "x := 6; x") == "6"
                manager.restart_kernel(now=now)
            client.wait_for_ready(timeout=60)
            client.shell_channel.send(client.session.msg("connect_request"))
            assert client.get_shell_msg(timeout=60)["content"]["hb_port"] == manager.hb_port
            manager.signal_kernel(signal.SIGTERM)
            assert manager.provisioner.process.wait(timeout=60) == 0
            assert os.listdir(folder) == ["k.json"]
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)


PARENT = """
from jupyter_client.manager import start_new_kernel
manager, client = start_new_kernel(kernel_name="gotpu")
client.execute("for { time.Sleep(time.Millisecond) }")
print(manager.provisioner.pid, flush=True)
input()
"""


def test_the_kernel_exits_when_its_parent_does(kernelspec, tmp_path):
    env, pipe = {**os.environ, "TMPDIR": str(tmp_path)}, subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", PARENT], stdin=pipe, stdout=pipe, env=env) as parent:
        orphan = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    wait_until_gone(orphan)


def test_install_chooses_the_folders_that_jupyter_searches(gotpu, tmp_path, monkeypatch):
    def install(*flags):
        done = subprocess.run([gotpu, "install", *flags], capture_output=True, text=True)
        return Path(done.stdout.split(" in ", 1)[1].strip()) if done.returncode == 0 else done.stderr

    for name in ["JUPYTER_DATA_DIR", "XDG_DATA_HOME", "VIRTUAL_ENV", "CONDA_PREFIX"]:
        monkeypatch.delenv(name, raising=False)
    assert "no environment is active" in install("--sys-prefix")
    assert "[prefix user] were all set" in install("--user", "--prefix", tmp_path)
    for name in ["HOME", "XDG_DATA_HOME", "JUPYTER_DATA_DIR"]:
        monkeypatch.setenv(name, str(tmp_path / name))
        assert install() == Path(jupyter_core.paths.jupyter_data_dir(), "kernels", "gotpu")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "my env"))
    assert install("--sys-prefix") == tmp_path / "my env/share/jupyter/kernels/gotpu"
