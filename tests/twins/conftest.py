import pytest
from studyctl.cli import main


@pytest.fixture
def twins(capsys, tmp_path, monkeypatch):
    """Runs `studyctl twins` in an empty folder, for its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        with pytest.raises(SystemExit) as end:
            main(["twins", *map(str, arguments)])
        return (end.value.code, *capsys.readouterr())

    return call
