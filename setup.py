"""Builds the kernel with Zig's C++ compiler, which pip brings. All else is in pyproject.toml.

GRIDSE_WHEEL names one of `TARGETS` to build for another platform than this one.
"""

import os
import platform
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

# The two data folders lie beside the package, and ship inside it.
DATA = {"gridse.feeders": "feeders", "gridse.load_profiles": "load_profiles"}
# By the wheel's platform tag, Zig's name for it.
TARGETS = {
    "manylinux2014_x86_64": "x86_64-linux-gnu.2.17",
    "manylinux2014_aarch64": "aarch64-linux-gnu.2.17",
    "macosx_11_0_x86_64": "x86_64-macos.11.0",
    "macosx_11_0_arm64": "aarch64-macos.11.0",
    "win_amd64": "x86_64-windows-gnu",
}
TAGS = {
    ("linux", "x86_64"): "manylinux2014_x86_64",
    ("linux", "aarch64"): "manylinux2014_aarch64",
    ("darwin", "x86_64"): "macosx_11_0_x86_64",
    ("darwin", "arm64"): "macosx_11_0_arm64",
    ("win32", "AMD64"): "win_amd64",
}
TAG = os.environ.get("GRIDSE_WHEEL") or TAGS.get((sys.platform, platform.machine()))
TARGET = TARGETS[TAG] if TAG else "native"
# The kernel is built once for each width of vector, in bytes, and `solve/library.py` loads the widest that runs.
PROCESSORS = {16: "baseline"} | ({32: "x86_64_v3", 64: "x86_64_v4"} if TARGET.startswith("x86_64") else {})
FLAGS = "-std=c++17 -O3 -g0 -w -s -shared -fno-exceptions -fno-math-errno -fno-trapping-math -ffp-contract=fast"


class BuildKernel(build_ext):
    """A plain library for ctypes, which needs neither Python's headers nor C++'s own library."""

    def get_ext_filename(self, name):
        return name.replace(".", os.sep) + (".dll" if "windows" in TARGET else ".so")

    def build_extension(self, extension):
        path = Path(self.get_ext_fullpath(extension.name))
        path.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "ziglang", "cc", "-target", TARGET, *FLAGS.split()]
        done = subprocess.run(
            [*command, *extension.extra_compile_args, *extension.sources, "-o", path], capture_output=True, text=True
        )
        if done.returncode:
            raise CompileError(f"gridse's kernel does not build for {TARGET}:\n{done.stderr}")
        for leftover in path.parent.glob("*.lib"):  # only a linker needs these
            leftover.unlink(missing_ok=True)


class AnyPythonWheel(bdist_wheel):
    """One wheel serves every version of Python."""

    def get_tag(self):
        return "py3", "none", TAG or super().get_tag()[2]


setup(
    packages=[*find_packages(include=["gridse*"]), *DATA],
    package_dir={"gridse": "gridse", **DATA},
    ext_modules=[
        Extension(f"gridse.solve._kernel{width}", ["gridse/solve/kernel/cpu.cpp"], extra_compile_args=[f"-mcpu={name}"])
        for width, name in PROCESSORS.items()
    ],
    cmdclass={"build_ext": BuildKernel, "bdist_wheel": AnyPythonWheel},
    options={"build_ext": {"parallel": len(PROCESSORS)}},
)
