"""Run as Python starts in the image. Matplotlib reads its font list only from a writable folder."""

import os
import shutil
import tempfile

_folder = tempfile.TemporaryDirectory(prefix="matplotlib-")
shutil.copytree("/opt/bidsssm/fonts", _folder.name, dirs_exist_ok=True)
os.environ["MPLCONFIGDIR"] = _folder.name
