"""The commands `pumice` and `pumice-runner`, which, but for `chat`, are programs of their own inside the package."""

import os
import sys
from pathlib import Path

import pumice


def main(name: str = "pumice") -> None:
    if name == "pumice" and sys.argv[1:2] == ["chat"]:
        from pumice._chat import chat

        sys.exit(chat(sys.argv[2:]))
    os.execv(Path(pumice.__file__).parent / "bin" / name, [name, *sys.argv[1:]])


def runner() -> None:
    main("pumice-runner")


if __name__ == "__main__":
    main()
