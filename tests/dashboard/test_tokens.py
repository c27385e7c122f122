import os

import pytest

from marea.dashboard.tokens import kept_token
from marea.model.errors import InputError

TOKEN = "0123456789abcdef-_"


def saved(path, content, mode=0o640):
    path.write_bytes(content)
    path.chmod(mode)
    return path


def test_a_token_file_is_made_private_and_read_again(tmp_path):
    path = tmp_path / "token"
    assert kept_token(path) == kept_token(path) != kept_token(tmp_path / "other")
    assert path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("text", [TOKEN, f"\ufeff{TOKEN}\r\n", f"\n {TOKEN} \n\n"])
def test_it_is_read_as_editors_save_it(tmp_path, text):
    assert kept_token(saved(tmp_path / "token", text.encode())) == TOKEN


@pytest.mark.parametrize(
    "content", [b"", b"short", TOKEN.encode("utf-16"), b"a" * 5000, f"# mine\n{TOKEN}".encode()]
)
def test_anything_else_in_it_is_refused_and_left(tmp_path, content):
    with pytest.raises(InputError, match="must hold a token alone"):
        kept_token(saved(tmp_path / "token", content))
    assert (tmp_path / "token").read_bytes() == content


def test_a_file_that_cannot_keep_a_secret_is_refused(tmp_path):
    for path, cause in {
        saved(tmp_path / "token", TOKEN.encode(), 0o644): "chmod o-rw",
        tmp_path: "not a plain file",
        tmp_path / "absent" / "token": "No such file",
    }.items():
        with pytest.raises(InputError, match=cause):
            kept_token(path)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_file_that_another_user_has_put_there_is_refused(tmp_path):
    os.chown(saved(tmp_path / "token", TOKEN.encode(), 0o600), 65534, -1)
    with pytest.raises(InputError, match="another user's"):
        kept_token(tmp_path / "token")
