"""Trains the model of docs/service.md, and builds and runs its program. PyTorch judges the answers."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest
import torch
from safetensors.torch import load_file

from conftest import ROOT

PAGE = (ROOT / "docs/service.md").read_text()


def test_the_manual_takes_a_trained_model_into_a_compiled_service(gotpu, tmp_path):
    training, program, addition = re.findall(r"```go\n(.*?)```", PAGE, re.DOTALL)
    (commands,) = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
    (tmp_path / "train.go").write_text(training)
    subprocess.run([gotpu, "run", "train.go"], cwd=tmp_path, check=True)

    route = '\troutes.Handle("POST /predict", c)\n'
    packages = ["os", "github.com/gotpu/gotpu/tensorrt/model", "github.com/gotpu/gotpu/tensorrt/serve"]
    imports = "import (\n" + "".join(f'\t"{path}"\n' for path in packages)
    module = tmp_path / "classifier"
    module.mkdir()
    (module / "main.go").write_text(program.replace(route, route + addition).replace("import (\n", imports))
    subprocess.run(["bash", "-ec", commands], cwd=module, env={**os.environ, "GOTPU": str(ROOT)}, check=True)

    net = torch.nn.Sequential(torch.nn.Linear(2, 32), torch.nn.ReLU(), torch.nn.Linear(32, 2))
    net.load_state_dict(load_file(tmp_path / "net.safetensors"))
    points = torch.tensor([[x, y] for x in (-2, -1, 1, 2) for y in (-1.5, -1, 1, 1.5)])
    env = {**os.environ, "GOTPU_PRECISION": "highest", "API_KEY": "example"}
    command = [module / "classifier", "-listen", "127.0.0.1:0"]
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True) as service:
        try:
            url = service.stdout.readline().split()[-1]
            with httpx2.Client(base_url=url, trust_env=False, timeout=60) as client, ThreadPoolExecutor(8) as pool:
                got = torch.tensor(list(pool.map(lambda p: client.post("/predict", json=p).json(), points.tolist())))
                assert client.post("/predict", json=[1]).status_code == 400
                api = openai.OpenAI(base_url=url + "/embedder/v1", api_key="example", http_client=client)
                name = api.models.list().data[0].id
                assert len(api.embeddings.create(model=name, input="A text").data[0].embedding) == 384
                with pytest.raises(openai.AuthenticationError):
                    api.with_options(api_key="wrong").models.list()
        finally:
            service.kill()
    torch.testing.assert_close(got, net(points).softmax(-1))
    assert got.argmax(1).tolist() == (points.prod(1) > 0).tolist()
