import pytest


@pytest.fixture(params=["gram", "columns"])
def method(request, monkeypatch):
    """Run a test on the Gram matrix, and again by columns, as a wide table would be."""
    if request.param == "columns":
        monkeypatch.setattr("gbdt_sk._linear.fit.MAX_GRAM_VARIABLES", 0)
    return request.param
