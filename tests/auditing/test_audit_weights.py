import argparse
import json
import re
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn

import mi_lib
from mi_lib import MiLibError
from mi_lib.auditing import build_model, load_weights
from mi_lib.inversion import PatchDiffusion, Target
from mi_lib.models.denoiser import PatchPrior


def network(classes=3):
    return nn.Sequential(nn.Conv2d(1, 4, 8), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(4, classes))


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def assert_loads(path, state, **options):
    model = network()
    load_weights(model, path, **options)
    for name, parameter in model.named_parameters():
        assert parameter.dtype == torch.float32
        torch.testing.assert_close(parameter.data, state[name], atol=1e-2, rtol=0)


SAVES = {
    "plain": lambda state: state,
    **{p: lambda state, p=p: prefixed(p, state) for p in ("module.", "_module.", "_orig_mod.")},
    "compiled part": lambda state: {k.replace("3.", "3._orig_mod."): v for k, v in state.items()},
    "training": lambda state: {
        "optimizer": {"state": {0: {"exp_avg": torch.zeros(3)}}, "param_groups": [{"lr": 0.1}]},
        "model_state_dict": prefixed("module._orig_mod.", state),
        "best": np.float64(0.9),
        "history": np.arange(3),
        "args": argparse.Namespace(lr=0.1),
    },
    "lightning": lambda state: {"state_dict": prefixed("net.", state) | {"w": torch.ones(3)}},
    "averaged": lambda state: prefixed("module.", state) | {"n_averaged": torch.tensor(3)},
    "list": lambda state: [state, 7],
    "namespace": lambda state: argparse.Namespace(weights=state, epoch=3),
    "twice": lambda state: {"last": state, "best": state},
    "half": lambda state: {name: tensor.half() for name, tensor in state.items()},
    "bfloat16": lambda state: {name: tensor.bfloat16() for name, tensor in state.items()},
    "old": lambda state: {k: v for k, v in state.items() if "num_batches" not in k},
}


@pytest.mark.parametrize("form", SAVES)
def test_checkpoints_load_as_people_save_them(tmp_path, form):
    state = network().state_dict()
    torch.save(SAVES[form](state), tmp_path / "w.pt")
    assert_loads(tmp_path / "w.pt", state)


def test_a_checkpoint_from_a_gpu_loads(tmp_path):
    state = network().state_dict()
    torch.save(state, tmp_path / "cpu.pt")
    with (
        zipfile.ZipFile(tmp_path / "cpu.pt") as cpu,
        zipfile.ZipFile(tmp_path / "g.pt", "w") as gpu,
    ):
        for name in cpu.namelist():
            gpu.writestr(name, cpu.read(name).replace(b"\x03\0\0\0cpu", b"\x06\0\0\0cuda:7"))
    with pytest.raises(RuntimeError, match="CUDA"):
        torch.load(tmp_path / "g.pt", weights_only=True)
    assert_loads(tmp_path / "g.pt", state)


def test_safetensors_load_with_tied_and_lazy_layers(tmp_path):
    def tied():
        model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.LazyLinear(3))
        model[1].weight = model[0].weight
        return model

    saved, model, x = tied(), tied(), torch.randn(5, 2)
    expected = saved(x)
    save_model(saved, tmp_path / "w.safetensors")
    load_weights(model, tmp_path / "w.safetensors")
    assert torch.equal(model(x), expected)


def test_rival_sets_of_weights_need_a_choice(tmp_path):
    states = {"model": network().state_dict(), "ema": network().state_dict()}
    torch.save(states, tmp_path / "w.pt")
    with pytest.raises(MiLibError, match=r"'model', 'ema'.*--weights-key"):
        load_weights(network(), tmp_path / "w.pt")
    assert_loads(tmp_path / "w.pt", states["ema"], key="ema")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("1.running_var"), "lacks '1.running_var'"),
        (lambda state: state.update({"4.bias": torch.ones(1)}), "no place for '4.bias'"),
        (lambda state: state.update(network(5).state_dict()), "3.weight has shape (5, 4)"),
        (lambda state: state.clear(), "holds no tensors"),
    ],
)
def test_a_key_that_does_not_fit_is_named(tmp_path, change, message):
    state = network().state_dict()
    change(state)
    torch.save({"model": prefixed("module.", state)}, tmp_path / "w.pt")
    with pytest.raises(MiLibError, match=re.escape(message)):
        load_weights(network(), tmp_path / "w.pt")


@pytest.mark.parametrize("kept", [0, 5, 300, -9])
@pytest.mark.parametrize(("name", "save"), [("w.pt", torch.save), ("w.safetensors", save_file)])
def test_a_cut_off_checkpoint_is_named(tmp_path, name, save, kept):
    path = tmp_path / name
    save(network().state_dict(), path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(MiLibError, match=f"{name} is cut off"):
        load_weights(network(), path)


@pytest.mark.parametrize(
    "average",
    [
        lambda model: dict(model.named_parameters()),
        lambda model: {"decay": torch.tensor(0.9), **dict(model.named_parameters())},
        lambda model: {"decay": 0.9, "shadow_params": list(model.parameters())},
        lambda model: {n.replace(".", ""): p for n, p in model.named_parameters()},
    ],
)
def test_an_average_of_the_parameters_is_a_rival_and_takes_the_models_buffers(tmp_path, average):
    last, averaged, model = network(), network(), network()
    last(torch.randn(5, 1, 8, 8))
    torch.save({"model": last.state_dict(), "ema": average(averaged)}, tmp_path / "w.pt")
    with pytest.raises(MiLibError, match=r"'model', 'ema.*--weights-key"):
        load_weights(model, tmp_path / "w.pt")
    load_weights(model, tmp_path / "w.pt", key="ema")
    expected = dict(last.named_buffers()) | dict(averaged.named_parameters())
    torch.testing.assert_close(dict(model.state_dict()), expected)
    assert_loads(tmp_path / "w.pt", last.state_dict(), key="model")


def test_an_average_of_the_head_alone_is_a_rival(tmp_path):
    state, head = network().state_dict(), prefixed("3.", network()[3].state_dict())
    torch.save({"model": state, "ema": head}, tmp_path / "w.pt")
    with pytest.raises(MiLibError, match="several sets"):
        load_weights(network(), tmp_path / "w.pt")
    assert_loads(tmp_path / "w.pt", state | head, key="ema")


def test_an_optimisers_state_is_no_rival(tmp_path):
    model = network()
    optimiser = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    model(torch.randn(5, 1, 8, 8)).sum().backward()
    optimiser.step()
    torch.save({"net": model.state_dict(), "sgd": optimiser.state_dict()}, tmp_path / "w.pt")
    assert_loads(tmp_path / "w.pt", model.state_dict())


@pytest.mark.parametrize(
    ("entry", "save"), [("model.safetensors", save_file), ("pytorch_model.bin", torch.save)]
)
def test_a_folder_loads_whole_or_in_shards(tmp_path, entry, save):
    with pytest.raises(MiLibError, match="holds none of"):
        load_weights(network(), tmp_path)
    state, index = network().state_dict(), tmp_path / f"{entry}.index.json"
    shards = {name: f"{name[0]}-{entry}" for name in state}
    for shard in set(shards.values()):
        save({name: state[name] for name in state if shards[name] == shard}, tmp_path / shard)
    index.write_text(json.dumps({"weight_map": shards}))
    assert_loads(tmp_path, state)
    assert_loads(index, state)
    (tmp_path / f"3-{entry}").unlink()
    with pytest.raises(MiLibError, match=f"3-{entry} is missing"):
        load_weights(network(), tmp_path)
    index.write_text("[]")
    with pytest.raises(MiLibError, match="no index of shards"):
        load_weights(network(), tmp_path)
    save(state, tmp_path / entry)
    assert_loads(tmp_path, state)
    (tmp_path / "adapter_config.json").touch()
    with pytest.raises(MiLibError, match=r"adapter.*leave out --weights"):
        load_weights(network(), tmp_path)


def test_a_factory_may_load_its_own_weights_and_adapter(tmp_path):
    base, up, down = network().eval(), torch.randn(4, 2), torch.randn(2, 64)
    torch.save({"base": base.state_dict(), "up": up, "down": down}, tmp_path / "w.pt")
    (tmp_path / "lora.py").write_text(
        "import torch\nfrom torch import nn\n"
        "class LowRank(nn.Module):\n"
        "    def forward(self, weight): return weight + (self.up @ self.down).view_as(weight)\n"
        "def make(model, path):\n"
        "    saved, adapter = torch.load(path), LowRank()\n"
        "    model.load_state_dict(saved['base'])\n"
        "    adapter.up, adapter.down = nn.Parameter(saved['up']), nn.Parameter(saved['down'])\n"
        "    nn.utils.parametrize.register_parametrization(model[0], 'weight', adapter)\n"
        "    return model\n"
    )
    model = build_model(f"{tmp_path}/lora.py:make", {"model": network(), "path": tmp_path / "w.pt"})
    base[0].weight.data += (up @ down).view(4, 1, 8, 8)
    x = torch.rand(5, 1, 8, 8)
    torch.testing.assert_close(Target(model, (1, 8, 8), precision="fp32")(x), base(x))


def test_a_model_file_may_import_its_neighbours_and_parse_arguments(tmp_path):
    (tmp_path / "widths_of_mine.py").write_text("WIDTH = 7")
    (tmp_path / "my net.py").write_text(
        "import argparse, torch\nfrom widths_of_mine import WIDTH\n"
        "argparse.ArgumentParser().parse_args()\n"
        "def make(classes): return torch.nn.Linear(WIDTH, classes)\n"
        "def number(): return 3\n"
    )
    file = tmp_path / "my net.py"
    assert build_model(f"{file}:make", {"classes": 2}).weight.shape == (2, 7)
    for source, message in [
        (f"{file}:make", "argument: 'classes'"),
        (f"{file}:Make", "no attribute 'Make'"),
        (f"{file}:number", "not a torch.nn.Module"),
        (str(file), "FILE.py:NAME"),
        ("absent.py:Net", "absent.py does not exist"),
    ]:
        with pytest.raises(MiLibError, match=message):
            build_model(source)


def assert_audits(saved, model):
    """The loaded model answers as the saved one, and goes through an audit untouched."""
    x = torch.rand(2, 3, 32, 32) * 2 - 1
    expected = saved.eval()(x)
    found = Target(model, (3, 32, 32), precision="fp32")(x)
    torch.testing.assert_close(found, getattr(expected, "logits", expected), atol=1e-3, rtol=1e-2)
    attack = PatchDiffusion(steps=1, prior=PatchPrior(steps=1, width=8))
    report = mi_lib.audit(model, (3, 32, 32), attack=attack, per_class=4)
    assert report.labels.tolist() == [0] * 4 + [1] * 4
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


@pytest.mark.parametrize(
    ("source", "arguments"),
    [
        ("torchvision.models:shufflenet_v2_x0_5", {}),
        ("timm:create_model", {"model_name": "test_efficientnet"}),
        ("timm:create_model", {"model_name": "test_vit", "img_size": 32}),
    ],
)
def test_torchvision_and_timm_models_work(tmp_path, source, arguments):
    saved, model = (build_model(source, {"num_classes": 2, **arguments}) for _ in range(2))
    torch.save(saved.state_dict(), tmp_path / "w.pt")
    load_weights(model, tmp_path / "w.pt")
    assert_audits(saved, model)


def test_a_hugging_face_vit_loads_from_its_own_file_format(tmp_path):
    from safetensors.torch import load_file
    from transformers import ViTConfig, ViTForImageClassification

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = ViTConfig(image_size=32, num_hidden_layers=1, num_labels=2, **sizes)
    saved, model = ViTForImageClassification(config), ViTForImageClassification(config)
    saved.save_pretrained(tmp_path)
    load_weights(model, tmp_path / "model.safetensors")
    assert_audits(saved, model)
    saved.save_pretrained(tmp_path / "shards", max_shard_size="5KB")
    assert len(list(tmp_path.glob("shards/*.safetensors"))) > 1
    load_weights(from_shards := ViTForImageClassification(config), tmp_path / "shards")
    torch.testing.assert_close(from_shards.state_dict(), saved.state_dict())
    state = load_file(tmp_path / "model.safetensors")
    del state[next(name for name in state if re.search(r"(query|q_proj)\.weight", name))]
    save_file(state, tmp_path / "short.safetensors")
    with pytest.raises(MiLibError, match=r"lacks '[\w.]+(query|q_proj)\.weight'\. "):
        load_weights(model, tmp_path / "short.safetensors")
