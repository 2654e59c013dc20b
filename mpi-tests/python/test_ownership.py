"""Whether a module is the user's own depends on where its file really lies."""

import os
from pathlib import Path

import numpy as np
from shardwise._ownership import is_own


def test_links_are_followed_at_any_depth():
    Path("own").mkdir()
    Path("own/plain.py").touch()
    Path("own/linked.py").symlink_to(np.__file__)
    Path("own/library").symlink_to(Path(np.__file__).parent)
    Path("alias").symlink_to("own")
    for folder in ["own", "alias", os.path.abspath("alias")]:
        assert is_own("plain", f"{folder}/plain.py")
        assert not is_own("linked", f"{folder}/linked.py")
        assert not is_own("library.lib", f"{folder}/library/lib/__init__.py")
