"""Run the formulas in Octave, and compare their results with the committed ones."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.io import loadmat

SCRIPTS = Path(__file__).resolve().parent
OUTPUTS = SCRIPTS / "outputs"


def run_octave(code: str, directory: str | Path) -> None:
    """Run `code` in `directory`, with the scripts on Octave's path."""
    flags = ["--no-window-system", "--norc", "--no-history", "--quiet"]
    command = ["octave", *flags, "--path", str(SCRIPTS), "--eval", code]
    subprocess.run(command, cwd=directory, check=True)


def read_arrays(directory: Path) -> dict[str, np.ndarray]:
    """Every array in the .mat files of `directory`, by file and name."""
    return {
        f"{path.stem}.{name}": value
        for path in directory.glob("*.mat")
        for name, value in loadmat(path).items()
        if not name.startswith("__")
    }


def find_differences(old: dict[str, np.ndarray], new: dict[str, np.ndarray]) -> list[str]:
    """The names of the arrays that are missing, or differ by over 1e-11 of their size."""

    def is_close(a: np.ndarray, b: np.ndarray) -> bool:
        return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=1e-11 * abs(a).max())

    shared = old.keys() & new.keys()
    return sorted((old.keys() ^ new.keys()) | {k for k in shared if not is_close(old[k], new[k])})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update", action="store_true", help="replace the committed outputs")
    update = parser.parse_args().update
    if not shutil.which("octave"):
        sys.exit("This needs `octave` on the PATH. On Debian: apt-get install octave")
    with tempfile.TemporaryDirectory() as directory:
        run_octave("write_outputs('.')", directory)
        new = read_arrays(Path(directory))
        if update:
            for path in Path(directory).glob("*.mat"):
                shutil.copy(path, OUTPUTS)
    if changed := find_differences(read_arrays(OUTPUTS), new):
        sys.exit(f"Octave's results differ in {', '.join(changed)}. If intended, use --update.")
    print(f"Octave's {len(new)} arrays match the committed ones.")


if __name__ == "__main__":
    main()
