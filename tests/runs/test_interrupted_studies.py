"""Studies that meet Ctrl-C, each other, a damaged folder or a full disk."""

import errno
import os
import subprocess
import sys
from functools import partial

import pytest

import imc_prob as ip
from imc_prob._runs import sampling
from imc_prob._studies import study_runs

pytestmark = pytest.mark.filterwarnings("ignore::imc_prob.ConvergenceWarning")

METHOD = partial(ip.IMC(1).fit, draws=10, tune=10, chains=2, cores=1)
SETTING = dict(shape=(20, 15), n_features=(3, 3), rank=1, n_observed=150)
run = partial(ip.run_study, METHOD, SETTING, replicates=2, progressbar=False)


@pytest.fixture
def ctrl_c_after_one_chain(monkeypatch):
    advance = sampling.advance

    def interrupted(problem, plan, goal, progress, *others):
        if progress.chain == 1:
            raise KeyboardInterrupt
        return advance(problem, plan, goal, progress, *others)

    monkeypatch.setattr(sampling, "advance", interrupted)


@pytest.mark.filterwarnings("ignore:Sampling was interrupted")
def test_ctrl_c_stops_a_study_and_cross_validation(ctrl_c_after_one_chain, sim, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(path=tmp_path)
    assert os.listdir(tmp_path) == ["study.json"]
    with pytest.raises(KeyboardInterrupt):
        ip.cross_validate(METHOD, sim.data, progressbar=False)


def test_a_second_study_in_a_folder_is_refused_and_the_first_is_whole(tmp_path, monkeypatch):
    measure = study_runs.measure

    def meets_another(each, **options):
        with pytest.raises(ValueError, match="still running"):
            run(path=tmp_path)
        return measure(each, **options)

    monkeypatch.setattr(study_runs, "measure", meets_another)
    assert run(path=tmp_path).table["n_runs"].item() == 2
    assert len(os.listdir(tmp_path)) == 3


def test_another_process_holds_a_folder_until_it_is_killed(tmp_path):
    code = "import filelock, sys; lock = filelock.FileLock(sys.argv[1]); lock.acquire(); input('x')"
    command = [sys.executable, "-c", code, str(tmp_path / ".study.lock")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.read(1) == b"x"
        with pytest.raises(ValueError, match="still running"):
            run(path=tmp_path)
        holder.kill()
    assert run(path=tmp_path).table["n_runs"].item() == 2


@pytest.mark.parametrize("content", [b"", b'{"format": 1, "mod', b"[]", b"{}", b"\xff\xfe\x00"])
def test_a_damaged_identity_is_named_and_left_alone(content, tmp_path):
    (tmp_path / "study.json").write_bytes(content)
    with pytest.raises(ValueError, match=r"study\.json is damaged"):
        run(path=tmp_path)
    assert (tmp_path / "study.json").read_bytes() == content


def test_a_full_disk_costs_no_run(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    run(path=tmp_path, replicates=1)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.warns(UserWarning, match="could not be stored.*No space") as said:
        assert run(path=tmp_path, replicates=3).table["n_runs"].item() == 3
    assert sum("No space" in str(each.message) for each in said) == 1
    assert len(os.listdir(tmp_path)) == 2


@pytest.mark.parametrize(
    "size",
    [
        {"shape": (10**11, 10)},
        {"n_features": (10**10, 5)},
        {"rank": 10**10},
        {"shape": (10**6, 10**6), "n_features": (2, 2), "n_observed": 1e11},
    ],
)
def test_a_simulation_of_absurd_size_is_refused_with_the_estimate(size):
    with pytest.raises(ValueError, match=r"would need about \S+ GB"):
        ip.simulate(**size)
    with pytest.raises(ValueError, match=r"would need about \S+ GB"):
        ip.run_study(METHOD, size)
