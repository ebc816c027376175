"""Conditions of other people's machines, simulated."""

import errno
import io
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

import fwdbwd as fb
from fwdbwd.cli.main import main
from fwdbwd.support import atomic
from tests.support.places import ROOT
from tests.support.processes import run_python


class WindowsPipe(io.FileIO):
    """It claims to be seekable, ignores a seek, and reports a closed reader as EINVAL."""

    def seekable(self):
        return True

    def seek(self, *_):
        return 0

    def tell(self):
        return 0

    def write(self, data):
        try:
            return super().write(data)
        except BrokenPipeError:
            raise OSError(errno.EINVAL, "Invalid argument") from None


@pytest.mark.parametrize("verb", ["smooth", "filter"])
def test_a_pipe_that_claims_to_be_seekable(command, monkeypatch, verb):
    expected = command(f"{verb} normal.json data.csv", "x\n1\n7\n2\n").rows
    reader, writer = os.pipe()
    os.write(writer, Path("data.csv").read_bytes())
    os.close(writer)
    with io.TextIOWrapper(io.BufferedReader(WindowsPipe(reader))) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        assert command(f"{verb} normal.json -").rows == expected != []


@pytest.mark.parametrize("line", ["simulate normal.json", "show normal.json"])
def test_a_closed_pipe_as_einval(command, monkeypatch, line):
    reader, writer = os.pipe()
    os.close(reader)
    with (
        io.TextIOWrapper(io.BufferedWriter(WindowsPipe(writer, "w"))) as pipe,
        monkeypatch.context() as patch,
    ):
        patch.setattr(sys, "stdout", pipe)
        result = command(line)
    assert (result.code, result.err) == (0, "")


@pytest.mark.parametrize(("n_denials", "content"), [(3, "new"), (99, "old")])
def test_a_rename_that_is_denied(tmp_path, monkeypatch, n_denials, content):
    denials = [PermissionError(errno.EACCES, "Access is denied")] * n_denials
    replace = Path.replace

    def held(draft, target):
        if denials:
            raise denials.pop()
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", held)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    path = tmp_path / "out"
    path.write_text("old")
    if content == "old":
        with pytest.raises(fb.FwdbwdError, match="Access is denied"):
            atomic.write_text(path, "new")
    else:
        atomic.write_text(path, "new")
    assert [file.read_text() for file in tmp_path.iterdir()] == [content]


class Console(io.BytesIO):
    def isatty(self):
        return True


def test_a_console_that_cannot_show_greek(command, monkeypatch):
    fb.HMM([0.5, 0.5], [[0.5, 0.5]] * 2, fb.Gaussian([0, 9], 1), ["α", "é"]).save("greek.json")
    console = io.TextIOWrapper(Console(), "cp1252")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", console)
        assert main(["show", "greek.json"]) == 0
    shown = console.buffer.getvalue().decode("cp1252")
    assert "\\u03b1" in shown
    assert "é" in shown


def test_the_textbook_example_on_such_a_console():
    code = f"import runpy; runpy.run_path({str(ROOT / 'examples' / 'textbook.py')!r})"
    assert "0.2405 forwards" in run_python(code, PYTHONIOENCODING="ascii")


@pytest.mark.skipif(os.name == "nt", reason="Windows ends a process without a signal")
def test_sigterm_leaves_no_draft(command):
    arguments = [sys.executable, "-m", "fwdbwd", "filter", "normal.json", "-", "-o", "out.csv"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, text=True) as process:
        print("1\n2", file=process.stdin, flush=True)
        while process.poll() is None and not any(draft.stat().st_size for draft in Path().glob(".*out.csv")):
            time.sleep(0.02)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 143
    assert [path.name for path in Path().glob("*out*")] == ["out.csv"]


def test_a_full_temporary_folder_is_named(command, monkeypatch):
    class Full(io.FileIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: io.BufferedRandom(Full("scratch", "w+")))
    result = command("smooth normal.json data.csv -o out.csv", "x\n1\n2\n")
    assert "No space left on device; set TMPDIR" in result.err
    assert not Path("out.csv").exists()


@pytest.mark.parametrize("line", ["select - --states 1-1000000000", f"score normal.json - --skip {10**30}"])
def test_absurd_numbers_are_refused_before_anything_is_read(command, capfd, line):
    with pytest.raises(SystemExit):
        command(line)
    assert "the limit of" in capfd.readouterr().err
