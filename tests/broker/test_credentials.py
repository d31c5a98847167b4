import pytest

from fleetdrill.broker.credentials import (
    PASSWORD,
    PASSWORD_FILE,
    USER,
    Credentials,
    credentials_from_environment,
)
from fleetdrill.errors import BadInput


def test_a_password_file_loses_only_its_line_end_and_is_never_shown(monkeypatch, tmp_path):
    assert credentials_from_environment() is None
    (tmp_path / "password").write_bytes(b" secret \r\n")
    monkeypatch.setenv(USER, "token")
    monkeypatch.setenv(PASSWORD_FILE, str(tmp_path / "password"))
    credentials = credentials_from_environment()
    assert credentials == Credentials("token", " secret ")
    assert "secret" not in repr(credentials)
    assert "token" not in repr(credentials)


@pytest.mark.parametrize(
    ("environment", "cause"),
    [
        ({PASSWORD: "secret"}, f"needs {USER}"),
        ({USER: "u", PASSWORD: "secret", PASSWORD_FILE: "empty"}, "not both"),
        ({USER: "u", PASSWORD_FILE: "secret"}, "No such file"),
        ({USER: "u", PASSWORD_FILE: "empty"}, "empty file"),
    ],
)
def test_a_muddled_environment_is_bad_input(monkeypatch, tmp_path, environment, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").touch()
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(BadInput, match=cause) as raised:
        credentials_from_environment()
    assert "secret" not in str(raised.value)
