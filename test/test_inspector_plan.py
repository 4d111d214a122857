"""The page that gotpu fit --report writes, in Chromium, and the commands on it, in a shell."""

import json
import os
import subprocess

from playwright.sync_api import expect

from inspecting import view

CONFIG = {
    "model_type": "llama",
    "vocab_size": 500,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
}


def test_a_report_opens_on_the_verdict_and_each_command_gives_its_plan(page, gotpu, tmp_path):
    name = "it's a <b>$model.json"
    (tmp_path / name).write_text(json.dumps(CONFIG | {"num_attention_heads": 1}))
    flags = "--train --batch 2 --seq 512 --capacity 12MiB --json --report plan.html".split()
    given = json.loads(subprocess.check_output([gotpu, "fit", name, *flags], cwd=tmp_path))
    page.goto((tmp_path / "plan.html").as_uri())
    expect(page.locator("#verdict h2")).to_have_text("It does not fit v6e-1 for training")
    expect(page.locator("#verdict")).to_contain_text(name)
    expect(page.locator("#plans thead th")).to_have_count(1 + len(given["plans"]))
    commands = page.locator("#plans .commands code")
    expect(commands).to_have_text([plan["command"] for plan in given["plans"]])
    expect(commands.last).to_be_in_viewport()
    on_path = os.environ | {"PATH": os.path.dirname(gotpu) + os.pathsep + os.environ["PATH"]}
    for plan in given["plans"]:
        again = json.loads(subprocess.check_output(plan["command"] + " --json", shell=True, cwd=tmp_path, env=on_path))
        assert again["fits"]
        assert (again["peak_bytes"], again["step_seconds"]) == (plan["peak_bytes"], plan["step_seconds"])
    expect(view(page, "HBM")).to_contain_text("peak")
