import pytest
from studyctl.reporting.formats.plots import Plot


@pytest.fixture
def no_drawing(monkeypatch):
    """Drawing takes most of a small report's time."""
    monkeypatch.setattr(Plot, "image", lambda plot, extension: plot.name.encode())
