import subprocess
import sys

import pandas as pd
from study_helpers import assert_tables_close, run_study

RANK_SCRIPT = """
import numpy as np, torch, torchhyp as th
from torchhyp.cli import app

torch.distributed.init_process_group("gloo")
part = slice(torch.distributed.get_rank(), None, 2)
local_summary = th.Summary.of(th.Power(np.arange(100.0)[part] ** 2, np.arange(100)[part]), [0, 100])
assert abs(th.sum_over_ranks(local_summary).mean.item() - 3283.5) < 1e-9
app("study white --realizations 330 --out shared".split(), standalone_mode=False)
torch.distributed.destroy_process_group()
"""


def test_two_ranks_match_single_process(tmp_path):
    (tmp_path / "rank.py").write_text(RANK_SCRIPT)
    command = ["torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "rank.py"]
    subprocess.run([sys.executable, "-m", *command], cwd=tmp_path, check=True, timeout=240)
    assert_tables_close(
        pd.read_csv(tmp_path / "shared/realizations.csv"),
        run_study("white", realizations=330).table,
    )
