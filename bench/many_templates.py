"""The time and the space of many templates from one image, against those of one.

Each template has a step of its own. The image is a Debian root in a registry on loopback.
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from timing import running_server

# isort: split
from images import LOGIN, Registry, debian, oci_archive


def measure(registry: Registry, image: str, count: int) -> tuple[float, float, float]:
    """On a new server: the seconds, the MiB in its pool, and the MiB once each template has had a sandbox."""
    with running_server() as api:

        def build(number: int) -> Any:
            dockerfile = f"FROM {image}\nRUN echo {number} >/task"
            return api.build(f"task{number}", dockerfile=dockerfile, registry_auth={registry.host: LOGIN})

        api.server.come_to_rest()
        empty = api.server.pool_bytes_used()
        start = time.monotonic()
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(build, range(count)))
        seconds = time.monotonic() - start
        built = api.server.pool_bytes_used()
        for number in range(count):
            sandbox = api.create(template=f"task{number}")
            assert sandbox.sh("cat /task") == str(number)
            sandbox.delete()
        return seconds, (built - empty) / 2**20, (api.server.pool_bytes_used() - empty) / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--templates", type=int, default=20)
    parser.add_argument("--packages", default="python3,python3-pip,git,curl", help="what the image has besides apt")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="berth-bench-", dir="/var/tmp") as directory:
        registry = Registry(Path(directory))
        try:
            root = debian(*arguments.packages.split(","))
            image = registry.push("base", oci_archive(root))
            one, many = (measure(registry, image, count) for count in (1, arguments.templates))
        finally:
            registry.close()
    print(f"The image has {len(root) >> 20} MiB.")
    for what, alone, together in zip(("Seconds", "MiB once built", "MiB once used"), one, many, strict=True):
        print(f"{what}: {alone:.0f} for one, {together:.0f} for {arguments.templates}, ratio {together / alone:.2f}")


if __name__ == "__main__":
    main()
