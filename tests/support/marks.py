"""Marks that skip tests if the host lacks root or namespaces."""

import os
import subprocess

import pytest

CAN_UNSHARE = subprocess.run(["unshare", "--mount", "--pid", "--fork", "true"], capture_output=True).returncode == 0

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
needs_namespaces = pytest.mark.skipif(not CAN_UNSHARE, reason="needs namespaces")
