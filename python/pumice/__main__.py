"""The `pumice` command, which is a program of its own inside the package."""

import os
import sys
from pathlib import Path

import pumice


def main() -> None:
    program = Path(pumice.__file__).parent / "bin" / "pumice"
    os.execv(program, ["pumice", *sys.argv[1:]])


if __name__ == "__main__":
    main()
