"""Common slips on the command line get a message that names them."""

import h5py
import numpy as np
import pytest
from launch import run


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("sum a.h5", 2, "as in 'run sum'"),
        ("run sum a.h5 b.h5 --each", 2, "put it in quotes"),
        ("run sum a.h5:/data", 1, "FILE::/path"),
        ("run sum a.h5/data", 1, "FILE::/path"),
        ("run sum a.h5 --select 50:60", 0, "--select leaves no position"),
        ("run sum a.h5 --resume", 2, "unexpected argument '--resume'"),
    ],
)
def test_a_slip_is_named(words, status, said):
    for name in ["a.h5", "b.h5"]:
        with h5py.File(name, "w") as file:
            file["data"] = np.ones((4, 3))
    message = run(*words.split(), "-o", "out.h5", status=status).stderr
    assert said in message
    assert "as a value" not in message
