"""Execute notebooks under `quick`, and write their outputs back into notebooks/ for a commit.

python scripts/refresh_notebooks.py [04 06 ...]
"""

import sys

import nbformat

from mi_lib.experiments.reproduce import find_notebooks, reproduce


def is_debris(output: nbformat.NotebookNode) -> bool:
    return output.get("name") == "stderr" or output.get("data") == {}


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
        nbformat.write(source, path)


if __name__ == "__main__":
    main(sys.argv[1:])
