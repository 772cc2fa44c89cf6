"""Usage: kernel.py LANGUAGE CONNECTION_FILE"""

import sys
from pathlib import Path


def main(language: str, connection_file: str) -> None:
    # The debugger takes longer to import than all the rest, and nothing can reach it.
    sys.modules["debugpy"] = None  # type: ignore[assignment]
    from child_kernels import KERNELS
    from ipykernel.kernelapp import IPKernelApp

    kernel_class = KERNELS.get(language)
    if kernel_class is None:
        from python_kernel import PythonKernel

        kernel_class = PythonKernel

    # These modules must not stand in for the user's own of the same names.
    here = Path(__file__).parent
    sys.path.remove(str(here))
    for file in here.glob("*.py"):
        sys.modules.pop(file.stem, None)
    options = ["--HistoryManager.enabled=False", "--InteractiveShell.colors=NoColor", "--IPKernelApp.quiet=True"]
    IPKernelApp.launch_instance(["-f", connection_file, *options], kernel_class=kernel_class)


if __name__ == "__main__":
    main(*sys.argv[1:])
