import numpy as np
import pandas as pd
import pytest
import torch
from study_helpers import assert_calibrated, assert_tables_close

import torchhyp as th
from torchhyp.studies import scoring
from torchhyp.tensors import as_numpy


def simulate_noise(count, generator):
    variance = torch.rand(count, 1, generator=generator, device=generator.device).double() + 1
    x = torch.randn(count, 600, generator=generator, device=generator.device) * variance.sqrt()
    return x, {"variance": variance}


def build_model(x):
    return th.Binned(th.whiten(x, 2.0, psd=1.0), [0.1, 0.5, 1])


def test_custom_study_is_calibrated_and_writes_outputs(tmp_path, device):
    study = th.calibrate(
        simulate_noise, build_model, realizations=730, seed=0, out=tmp_path, device=device
    )
    assert_calibrated(study)
    assert study.table["realization"].tolist() == np.repeat(np.arange(730), 2).tolist()
    assert study.table["variance_true"].nunique() == 730
    assert_tables_close(pd.read_csv(tmp_path / "realizations.csv"), study.table)
    assert {"summary.csv", "pp.png", "ranks.png"} <= {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize("method", ["quadrature", th.HMC(chains=1, warmup=20, max_steps=1)])
def test_interrupted_study_resumes_to_same_table(method, tmp_path):
    settings, batch_sizes = (
        {"realizations": 50, "seed": 3, "block": 5, "batch": 30, "method": method},
        [],
    )

    def interrupt_third_call(x):
        batch_sizes.append(len(x))
        if len(batch_sizes) == 3:
            raise KeyboardInterrupt
        return build_model(x)

    with pytest.raises(KeyboardInterrupt):
        th.calibrate(simulate_noise, interrupt_third_call, out=tmp_path, **settings)
    resumed = th.calibrate(simulate_noise, interrupt_third_call, out=tmp_path, **settings)
    assert (
        sum(batch_sizes[4:]) == 50 - batch_sizes[1]
    )  # the first call of each run only sizes the chunks
    assert_tables_close(resumed.table, th.calibrate(simulate_noise, build_model, **settings).table)
    with pytest.raises(th.InputError, match=r"another seed \(3, not 4\)"):
        th.calibrate(simulate_noise, build_model, out=tmp_path, **settings | {"seed": 4})


def test_chunk_size_decreases_after_out_of_memory_error():
    def build_small_model(x):
        if len(x) > 15:
            raise torch.OutOfMemoryError
        return build_model(x)

    settings = {"realizations": 64, "seed": 1, "block": 5}
    assert_tables_close(
        th.calibrate(simulate_noise, build_small_model, **settings).table,
        th.calibrate(simulate_noise, build_model, **settings).table,
    )


def test_second_study_in_same_directory_raises_input_error(tmp_path):
    def simulate_and_compete(count, generator):
        with pytest.raises(th.InputError, match="another run is writing"):
            th.calibrate(simulate_noise, build_model, realizations=40, seed=2, out=tmp_path)
        return simulate_noise(count, generator)

    for simulate in (simulate_and_compete, simulate_noise):
        study = th.calibrate(simulate, build_model, realizations=10, seed=1, out=tmp_path)
        assert len(study.table) == 20


def test_damaged_chunk_is_computed_again(tmp_path):
    settings = {"realizations": 20, "block": 5, "seed": 1, "out": tmp_path}
    expected = th.calibrate(simulate_noise, build_model, **settings).table
    path = tmp_path / "chunks" / "000000000.npy"
    for size in (0, 40, path.stat().st_size - 8):
        path.write_bytes(path.read_bytes()[:size])
        with pytest.warns(UserWarning, match="000000000.npy is damaged"):
            assert_tables_close(
                th.calibrate(simulate_noise, build_model, **settings).table, expected
            )

    records = np.load(path)
    np.save(path.with_stem("000000001"), records[records["realization"] > 0])
    with pytest.raises(th.InputError, match=r"000000001\.npy belongs to another study"):
        th.calibrate(simulate_noise, build_model, **settings)
    for text in ('{"format_ver', "[]"):
        (tmp_path / "settings.json").write_text(text)
        with pytest.raises(th.InputError, match=r"settings\.json is damaged"):
            th.calibrate(simulate_noise, build_model, **settings)


def test_each_chunk_is_transferred_once(monkeypatch):
    transfers, fits = [], []
    monkeypatch.setattr(scoring, "as_numpy", lambda x: transfers.append(x) or as_numpy(x))
    th.calibrate(simulate_noise, lambda x: fits.append(x) or build_model(x), realizations=150)
    assert len(transfers) == len(fits) - 1  # the first model only sizes the chunks


def test_invalid_settings_raise_input_error(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(th.InputError, match="not empty"):
        th.calibrate(simulate_noise, build_model, seed=0, out=tmp_path)
    with pytest.raises(th.InputError, match="not available"):
        th.calibrate(simulate_noise, build_model, device="cuda:99")
    with pytest.raises(th.InputError, match="from 1 to 10,000,000"):
        th.calibrate(simulate_noise, build_model, realizations=10**12)
    with pytest.raises(th.InputError, match="block=0 must be"):
        th.calibrate(simulate_noise, build_model, block=0)
