"""Fresh interpreters, and libraries that may be absent."""

import importlib
import os
import subprocess
import sys
import textwrap

import pytest


def run_python(code, **environment):
    """What a fresh interpreter prints."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def optional(name):
    """A library that `make test` does not install. CI does, and there its tests may not skip."""
    return (
        importlib.import_module(name)
        if os.environ.get("FWDBWD_TEST_EVERYTHING")
        else pytest.importorskip(name)
    )
