"""Execute notebooks under `quick`, and write their outputs back into notebooks/ for a commit.

python scripts/refresh_notebooks.py [04 06 ...]
"""

import base64
import io
import sys

import nbformat
import numpy as np
from PIL import Image

from mi_lib.experiments.reproduce import find_notebooks, reproduce

LARGEST_COLOUR_PNG = 200_000  # base64 characters


def is_debris(output: nbformat.NotebookNode) -> bool:
    return output.get("name") == "stderr" or output.get("data") == {}


def shrunk(png: str) -> dict[str, str]:
    """The same base64 picture: in one channel if it is grey, or as JPEG if it is of photographs."""
    picture, file = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB"), io.BytesIO()
    coloured = np.ptp(np.asarray(picture), axis=2).any()
    kind = "jpeg" if coloured and len(png) > LARGEST_COLOUR_PNG else "png"
    (picture if coloured else picture.convert("L")).save(file, kind, optimize=True, quality=80)
    return {f"image/{kind}": base64.b64encode(file.getvalue()).decode()}


def main(only: list[str]) -> None:
    copies = reproduce("quick", only) / "notebooks"
    for path in find_notebooks(only):
        source, executed = nbformat.read(path, 4), nbformat.read(copies / path.name, 4)
        ran = [cell for cell in executed.cells if "injected-parameters" not in cell.metadata.tags]
        code = [pair for pair in zip(source.cells, ran, strict=True) if pair[0].cell_type == "code"]
        for count, (cell, result) in enumerate(code, start=1):
            cell.execution_count = count
            cell.outputs = [output for output in result.outputs if not is_debris(output)]
            for output in cell.outputs:
                if "execution_count" in output:
                    output.execution_count = count
                if "image/png" in output.get("data", {}):
                    output.data.update(shrunk(output.data.pop("image/png")))
        nbformat.write(source, path)


if __name__ == "__main__":
    main(sys.argv[1:])
