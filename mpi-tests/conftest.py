import pytest
from launch import RANK_COUNTS


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[None, *RANK_COUNTS], ids=lambda n: f"{n}-ranks" if n else "alone")
def ranks(request):
    return request.param
