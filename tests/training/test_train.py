import os
import shutil
import subprocess
import sys

import pytest

import divshift
from divshift.training.run import Run
from tests.servers import free_port

TRAIN = ["train", "XX-02", "--set=training.epochs=2", "--set=training.head_epochs=3"]


@pytest.mark.parametrize("kind", ["--set=training.seed=0", "--frozen", "--recipe=covariates"])
@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_same_model(kind, cli, embedded, tmp_path, monkeypatch):
    whole, resumed = (shutil.copytree(embedded, tmp_path / name) for name in ("whole", "resumed"))
    cli(*TRAIN, kind, "--store", whole)
    save = Run.save

    def save_and_die(run, *state):
        save(run, *state)
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(Run, "save", save_and_die)
        cli(*TRAIN, kind, "--store", resumed, code=1)
    run = cli(*TRAIN, kind, "--store", resumed).out.partition("(run ")[2][:16]
    first, second = (
        divshift.open(each).frame("FROM predictions WHERE run = ? ORDER BY photo_id", [run])
        for each in (whole, resumed)
    )
    assert len(first) > 20
    assert first.equals(second)


def test_adamw_keeps_its_state_from_epoch_to_epoch(cli, embedded, monkeypatch):
    steps, save = [], Run.save

    def note_steps(run, model, optimiser):
        steps.append(int(optimiser.state_dict()["state"][0]["step"]))
        save(run, model, optimiser)

    monkeypatch.setattr(Run, "save", note_steps)
    cli(*TRAIN, "--frozen", "--store", embedded)
    assert steps == [steps[0], 2 * steps[0], 3 * steps[0]]
    assert not list(embedded.glob("runs/*/*optimiser*"))


def test_results_follow_from_the_stored_predictions(studied):
    query = """
        SELECT any_value(shifted) AS stored, avg((classes[1] = p.species_id)::INT) AS recomputed
        FROM results AS r JOIN partitions AS p ON p.name = r.test AND p.split = 'test'
        JOIN predictions USING (run, photo_id)
        WHERE bias = 'spatial' AND metric = 'top1_obs' AND comparison = 'paper' AND remedy = 'none' AND coverage = 1
            AND left_out = 0
        GROUP BY run, test
    """
    rows = divshift.open(studied).frame(query)
    assert len(rows) >= 2
    assert rows["stored"].to_list() == pytest.approx(rows["recomputed"].to_list())


def test_a_partition_that_is_too_small_says_so_and_the_rest_go_on(cli, studied, tmp_path):
    copy = shutil.copytree(studied, tmp_path / "store")
    printed = cli("study", "observer", "spatial", "--frozen", "--store", copy).out
    assert "Too few photos to measure" in printed
    assert "spatial bias" in printed
    query = "SELECT DISTINCT note FROM results WHERE train = 'engaged' AND remedy = 'none'"
    assert divshift.open(copy).frame(query).item() == "0 training photos, under 100"
    assert "too small" in cli("train", "engaged", "--store", copy, code=2).err
    assert "Did you mean casual?" in cli("train", "casul", "--store", copy, code=2).err


@pytest.mark.slow
def test_two_ranks_finish_on_uneven_shards_and_score_as_one_does(cli, store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "store")
    arguments = ["XX-02", "--store", copy, "--set=training.seed=7"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [*torchrun, f"--master-port={free_port()}", "-m", "divshift.training", *arguments]
    printed = subprocess.check_output(command, text=True, timeout=300, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    run, benchmark = printed.partition("(run ")[2][:16], divshift.open(copy)
    scored = benchmark.frame("SELECT photo_id FROM predictions WHERE run = ? ORDER BY 1", [run])
    assert scored.equals(
        benchmark.frame("SELECT photo_id FROM partitions WHERE name = 'XX-02' AND split = 'test' ORDER BY 1")
    )
    shutil.rmtree(copy / "predictions" / run)
    assert cli("train", *arguments).out == printed


@pytest.mark.slow
def test_group_weights_survive_an_interruption(cli, embedded, tmp_path, monkeypatch):
    study = [
        "study",
        "spatial",
        "--frozen",
        '--set=study.remedies=["group_dro"]',
        '--set=biases.spatial.pairs=[["modified", "wilderness"]]',
        "--set=training.head_epochs=4",
        "--store",
    ]
    whole, resumed = (shutil.copytree(embedded, tmp_path / name) for name in ("whole", "resumed"))
    cli(*study, whole)
    save = Run.save

    def save_and_die(run, *state):
        save(run, *state)
        if run.task.loss and len(run.history) == 2:
            raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(Run, "save", save_and_die)
        cli(*study, resumed, code=1)
    cli(*study, resumed)
    losses = [divshift.open(each).frame("SELECT loss FROM epochs ORDER BY run, epoch") for each in (whole, resumed)]
    assert losses[0].equals(losses[1])
