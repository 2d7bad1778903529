from functools import partial

import pytest
import torch

from divshift import InputError
from divshift.config_file import load_config
from divshift.training import machine
from divshift.training.machine import Machine


@pytest.fixture(autouse=True)
def untried_compiler():
    machine._can_compile.cache_clear()


@pytest.mark.slow
def test_without_a_compiler_it_trains_uncompiled_and_says_so(world, monkeypatch, capfd, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    here = Machine(load_config(world, ["training.device=cpu"]).training)
    here.compile = True
    model = torch.nn.Linear(4, 2)
    with torch._inductor.config.patch({"cpp.cxx": (str(tmp_path / "no-compiler"),)}):
        assert here.for_training(model) is model
    assert "Training uncompiled" in capfd.readouterr().err


@pytest.mark.slow
def test_every_model_of_a_study_is_compiled(world, monkeypatch):
    compiled = []

    def backend(graph, inputs):
        compiled.append(graph)
        return graph

    def compile_on_cpu(compile, model, mode=None):
        return compile(model, backend=backend)

    monkeypatch.setattr(torch, "compile", partial(compile_on_cpu, torch.compile))
    here = Machine(load_config(world, ["training.device=cpu"]).training)
    here.compile = True
    here.for_training(torch.nn.Identity())
    compiled.clear()  # The trial of the compiler is no model.
    for classes in range(2, 14):
        here.for_training(torch.nn.Sequential(torch.nn.Linear(4, classes), torch.nn.ReLU()))(torch.ones(2, 4))
    assert len(compiled) == 12


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU that works")
def test_a_gpu_that_cannot_be_used_is_not_passed_over_in_silence(world, monkeypatch, capfd, tmp_path):
    monkeypatch.setattr(machine, "NVIDIA_DRIVER", tmp_path / "nvidiactl")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert not Machine(load_config(world).training).on_gpu
    assert "GPU" not in capfd.readouterr().err
    (tmp_path / "nvidiactl").touch()
    assert not Machine(load_config(world).training).on_gpu
    assert "cannot use a GPU here" in capfd.readouterr().err
    with pytest.raises(InputError, match="Update the driver"):
        Machine(load_config(world, ["training.device=cuda"]).training)
