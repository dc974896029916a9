"""Run the kernels in other platforms' wheels under an emulator, and compare them with the reference solver.

    python scripts/run_wheels.py dist/*.whl

Windows needs `wine`, and Linux on Arm `qemu-aarch64` with a C library for Arm in /usr/aarch64-linux-gnu.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from gridse import Scenario, Settings, simulate, train
from gridse.model.problem import ALL_STATES, Figure, State
from gridse.solve.packing import packed, state_bits
from gridse.solve.solver import MOST_STEPS, Solver, plain
from gridse.tables.snapshots import Snapshots

# By the wheel's platform: Zig's name for it, and the emulator.
EMULATED = {
    "win_amd64": ("x86_64-windows-gnu", ["wine"]),
    "manylinux2014_aarch64": ("aarch64-linux-gnu.2.17", ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]),
}
# The job and all that it points to travel as one image, which the program loads at this address.
BASE = 0x20_0000_0000
PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#ifdef _WIN32
#include <windows.h>
#define MAPPED(at, size) VirtualAlloc(at, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE)
#define FOUND(path, name) GetProcAddress(LoadLibraryA(path), name)
#else
#include <dlfcn.h>
#include <sys/mman.h>
#define MAPPED(at, size) mmap(at, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0)
#define FOUND(path, name) dlsym(dlopen(path, RTLD_NOW), name)
#endif
typedef long long Word;
// Its words are the library, the narrowest library, the width, the size of the image, and the address of the job.
int main(int count, char **words) {
    if (((int (*)())FOUND(words[2], "gridse_vector_bytes"))() < atoi(words[3])) return 77;
    Word size = atoll(words[4]), *job = (Word *)atoll(words[5]);
    char *image = MAPPED((void *)BASE, size);
    FILE *file = fopen("image", "r+b");
    fread(image, 1, size, file);
    void *memory = MAPPED((void *)(2 * BASE), ((Word(*)(Word *))FOUND(words[1], "gridse_memory_bytes"))(job));
    ((void (*)(Word *, void *, Word, Word))FOUND(words[1], "gridse_estimate"))(job, memory, 0, job[3]);
    rewind(file), fwrite(image, 1, size, file);
    return fclose(file);
}
"""
ALLOWED_PU = {np.float32: 2e-5, np.float64: 1e-8}


def difference_pu(command, folder, problem, z, real):
    """The largest in any voltage or bar, or None if the emulator lacks that width of vector."""
    image = bytearray()

    def place(array):
        image.extend(bytes(-len(image) % 64) + array.tobytes())
        return BASE + len(image) - array.nbytes

    expected = Solver(problem, plain)(z, None).states
    feeder, values, states = place(packed(problem, None, real, place)), place(z), place(np.zeros_like(expected))
    tables = feeder, values, 0, 0, states, place(np.zeros((len(z), len(Figure)))), 0
    job = place(np.array([real is np.float64, True, MOST_STEPS, len(z), 0, state_bits(ALL_STATES), *tables]))
    (folder / "image").write_bytes(image)
    environment = os.environ | {"WINEDEBUG": "-all", "WINEPREFIX": str(folder / "wine")}
    done = subprocess.run([*command, str(len(image)), str(job)], cwd=folder, env=environment, capture_output=True)
    if done.returncode == 77:
        return None
    done.check_returncode()
    found = np.frombuffer((folder / "image").read_bytes(), float, expected.size, states - BASE).reshape(expected.shape)
    misses = np.abs(found - expected)[: State.p_mw]
    return max(misses[0::2].max(), np.radians(misses[1::2]).max())


def check(wheel, folder, cases):
    platform = wheel.stem.rpartition("-")[2]
    if platform not in EMULATED or not shutil.which(EMULATED[platform][1][0]):
        print(f"{platform}: not run here")
        return True
    (target, emulator), is_right = EMULATED[platform], True
    (folder / "run.c").write_text(PROGRAM)
    compiler = [sys.executable, "-m", "ziglang", "cc", "-w", "-O2", "-target", target, f"-DBASE={BASE}LL"]
    subprocess.run([*compiler, "run.c", "-o", "run.exe"], cwd=folder, check=True)
    with zipfile.ZipFile(wheel) as archive:
        libraries = sorted(archive.extract(name, folder) for name in archive.namelist() if "/_kernel" in name)
    for library in libraries:
        width = Path(library).stem.removeprefix("_kernel")
        command = [*emulator, "./run.exe", library, libraries[0], width]
        for name, (problem, z) in cases.items():
            for real, allowed_pu in ALLOWED_PU.items():
                found_pu = difference_pu(command, folder, problem, z, real)
                result = "this processor lacks them" if found_pu is None else f"{found_pu:.0e} pu from the reference"
                print(f"{platform}, vectors of {width} bytes, {name}, {real.__name__}: {result}")
                is_right &= found_pu is None or found_pu < allowed_pu
    return is_right


def case(feeder):
    """A trained twin, and some snapshots with gaps."""
    year = simulate(feeder, Scenario(hours=400))
    estimator = train(year.readings, year.feeder.source_buses, network=feeder, settings=Settings(steps=1))
    z = estimator.prepared(Snapshots.from_table(year.readings).rows(slice(21))).values
    return estimator.twin.problem, np.where(np.random.default_rng(0).random(z.shape) < 0.05, np.nan, z)


if __name__ == "__main__":
    cases, verdicts = {feeder: case(feeder) for feeder in ("ieee123", "ieee123-3ph")}, []
    for wheel in sys.argv[1:]:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            verdicts.append(check(Path(wheel), Path(folder), cases))
    sys.exit(not all(verdicts))
