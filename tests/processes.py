"""Running a few lines in a new process."""

import os
import subprocess
import sys
import textwrap

PRELUDE = """
import os, signal, threading, time, warnings
import numpy as np, numfeat, threadpoolctl
warnings.simplefilter("ignore")
X = np.random.default_rng(0).laplace(size=(20_000, 40))
def fit():
    return numfeat.SparseFiltering(9, max_iter=3, random_state=0).fit(X)
def limits():
    return [library["num_threads"] for library in threadpoolctl.threadpool_info()]
"""


def start(code, cwd=None, **env):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    return subprocess.Popen(command, cwd=cwd, env=os.environ | env, stdout=-1, text=True)


def output(process):
    try:
        printed = process.communicate(timeout=300)[0]
    finally:
        process.kill()
    assert process.returncode == 0
    return printed.strip()
