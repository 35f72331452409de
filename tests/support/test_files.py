import pytest

from matrixlog.model.errors import FileError
from matrixlog.support.files import replacing, write_text


@pytest.mark.parametrize("interruption", [RuntimeError, KeyboardInterrupt])
def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path, interruption):
    path = tmp_path / "out"
    path.write_text("old")
    with pytest.raises(interruption), replacing(path) as file:
        file.write(b"new")
        raise interruption
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("out", "old")]


def test_a_link_and_the_mode_survive(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    write_text(link, "größe")
    assert link.is_symlink()
    assert (real.read_text("utf-8"), real.stat().st_mode & 0o777) == ("größe", 0o600)


@pytest.mark.parametrize(("name", "cause"), [("absent/out", "No such file"), ("", "directory")])
def test_a_path_that_cannot_be_written_is_named(tmp_path, name, cause):
    with pytest.raises(FileError, match=f"cannot write {tmp_path}.*{cause}"):
        write_text(tmp_path / name, "")
