import zipfile

from tests.cli.test_remote import TRAIN, run


def test_an_export_is_printed_or_saved(server, name, tmp_path):
    run(server.url, *TRAIN, name)
    options = ("--format", "sql", "--table", "my birds", "--keep", "tag", "--keep", "nest")
    sql = run(server.url, "export", name, *options).stdout
    assert [word for word in ('"my birds"', '"tag"', '"nest"') if word not in sql] == []
    assert run(server.url, "export", name, "-o", tmp_path / "m.zip").exit_code == 0
    assert zipfile.is_zipfile(tmp_path / "m.zip")
    failed = run(server.url, "export", name, "--version", 9, "-o", tmp_path / "absent.zip")
    assert (failed.exit_code, (tmp_path / "absent.zip").exists()) == (1, False)
