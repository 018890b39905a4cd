"""A real Chromium: the one on PATH, or else Debian's, unpacked into the tests' cache."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.servers import cached, run


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    options = {"executable_path": program} if program else unpacked()
    with sync_playwright() as playwright, playwright.chromium.launch(**options) as browser:
        yield browser


def unpacked():
    """Nothing is installed, so it needs no root."""
    root = cached(["debian", "chromium", "with its libraries"], _unpack)
    libraries = [*root.glob("**/lib/*-linux-gnu"), *root.glob("usr/lib/*-linux-gnu/pulseaudio")]
    variables = {
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)),
        "FONTCONFIG_FILE": str(root / "fonts.conf"),
    }
    return {"executable_path": root / "usr/lib/chromium/chromium", "env": os.environ | variables}


def _unpack(root):
    work = root / ".apt"
    for folder in ("lists/partial", "archives/partial"):
        (work / folder).mkdir(parents=True)
    (work / "status").touch()
    settings = [f"Dir::State::Lists={work}/lists", f"Dir::Cache={work}", "Debug::NoLocking=1"]
    apt = [
        "apt-get",
        "-q",
        *(f"-o{each}" for each in settings),
        f"-oDir::State::status={work}/status",
    ]
    run([*apt, "-oAPT::Update::Error-Mode=any", "update"], cwd=work)
    wanted = ["--download-only", "--no-install-recommends", "chromium", "fonts-dejavu-core"]
    run([*apt, "install", "--yes", *wanted], cwd=work)
    for archive in (work / "archives").glob("*.deb"):
        if not archive.name.startswith("libc6_"):  # It has to match this machine's loader.
            run(["dpkg-deb", "-x", archive, root])
    shutil.rmtree(work)
    (root / "fonts.conf").write_text(f"<fontconfig><dir>{root}/usr/share/fonts</dir></fontconfig>")
