import pytest

from jaxface import cli


@pytest.fixture
def jaxface(capsys, tmp_path, monkeypatch):
    """Runs a command in a new folder. It returns the results, or the message of a failure."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxface.compilation_cache.enable", lambda: None)

    def run(*arguments, status=0):
        assert cli.main([str(argument) for argument in arguments]) == status
        captured = capsys.readouterr()
        run.notes = captured.err
        return captured.err if status else captured.out

    return run
