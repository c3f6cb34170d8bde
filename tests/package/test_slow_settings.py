"""`run` names the settings of PyTorch that slow a job."""

from jobs import run_script

JOB = """
import os
torch.set_num_threads(4 * len(os.sched_getaffinity(0)))
for _ in range(10**6):
    model(x)
"""


def test_more_threads_than_cores_are_named(tmp_path):
    assert "Call torch.set_num_threads(" in run_script(tmp_path, JOB, "--stop").stderr
