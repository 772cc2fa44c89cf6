"""An image that a cell saves to a file or shows with Pillow is also a result of the cell."""

import base64
import functools
import io
import os
import sys
from typing import Any

from PIL import Image, ImageShow  # type: ignore[import-not-found, unused-ignore]

MAX_SAVED = 20
MAX_SIDE = 2048


class PillowResults:
    def __init__(self, shell: Any) -> None:
        self.shell, self.pid, self.saved = shell, os.getpid(), 0
        shell.events.register("pre_execute", self.start_cell)
        # Pillow would prefer a desktop's viewer.
        ImageShow.register(ImageShow.IPythonViewer, 0)
        usual = Image.Image.save

        @functools.wraps(usual)
        def save(image: Any, fp: Any, *more: Any, **named: Any) -> None:
            usual(image, fp, *more, **named)
            # Matplotlib saves through Pillow, and its figures are results already.
            caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
            if isinstance(fp, str | bytes | os.PathLike) and caller not in ("matplotlib", "PIL"):
                self.publish(image)

        Image.Image.save = save  # type: ignore[assignment, method-assign, unused-ignore]

    def start_cell(self) -> None:
        self.saved = 0

    def publish(self, image: Any) -> None:
        # A forked process cannot use the kernel's sockets.
        if os.getpid() != self.pid:
            return
        self.saved += 1
        if self.saved == MAX_SAVED + 1:
            print(f"Only the first {MAX_SAVED} images that a cell saves are results.", file=sys.stderr)
        if self.saved > MAX_SAVED:
            return
        preview = image.copy() if image.mode in ("1", "L", "LA", "P", "RGB", "RGBA") else self.as_rgb(image)
        preview.thumbnail((MAX_SIDE, MAX_SIDE))
        preview.save(png := io.BytesIO(), "PNG")
        self.shell.display_pub.publish(
            {"text/plain": repr(image), "image/png": base64.b64encode(png.getvalue()).decode()}
        )

    @staticmethod
    def as_rgb(image: Any) -> Any:
        try:
            return image.convert("RGB")
        except ValueError:
            # Pillow converts some modes, such as LAB, only band by band.
            return image.getchannel(0)
