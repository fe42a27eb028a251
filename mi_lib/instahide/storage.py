"""Run a recovery on files: read the arrays, and write recovered.npy with its summary."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from mi_lib.errors import MiLibError
from mi_lib.files import atomic_path, checked_folder
from mi_lib.instahide.arrays import Floats
from mi_lib.instahide.gaussian import recover_gaussian

FORMAT_VERSION = 1
FILES = IMAGES, SUMMARY, SHEET = "recovered.npy", "summary.json", "contact_sheet.png"


def recover_gaussian_files(
    encodings: Path, out: Path, *, public: Path | None, k_pub: int
) -> dict[str, Any]:
    """`recover_gaussian` from files to a folder. Returns the summary."""
    out = checked_folder(out, FILES, [encodings, public])
    rows = read_array(encodings)
    found = recover_gaussian(rows, None if public is None else read_array(public), k_pub=k_pub)
    summary = {
        "model": "gaussian",
        "k_pub": k_pub,
        "encodings": len(rows),
        "images": len(found.images),
        "counts": found.counts(),
        "unknown_values": int((~found.determined).sum()),
        "largest_residual": found.residual,
        "status": found.status,
        "sign_groups": None if found.sign_groups is None else found.sign_groups.tolist(),
        "pairs": found.pairs.tolist(),
    }
    return _write(out, found.images.astype(rows.dtype), summary)


def recover_image_files(
    encodings: Path,
    out: Path,
    *,
    labels: Path | None,
    epochs: int | None,
    prior: str | None,
    seed: int = 0,
) -> dict[str, Any]:
    """`photos.recover_images` from files to a folder. Returns the summary."""
    # These take a second to import, which is longer than most Gaussian recoveries.
    from mi_lib.datasets.sources import NAMED
    from mi_lib.instahide.photos.attack import DEFAULT_PRIOR, recover_images
    from mi_lib.plots import GAP_GREY, png_bytes, tile

    prior = DEFAULT_PRIOR if prior is None else prior
    out = checked_folder(out, FILES, [encodings, labels, prior])
    rows, table = read_array(encodings), None if labels is None else read_array(labels)
    found = recover_images(rows, table, epochs=epochs, prior=prior, seed=seed)
    summary = {
        "model": "images",
        "encodings": len(found.pairs),
        "images": len(found.images),
        "epochs": found.epochs,
        "epochs_given": epochs is not None,
        "labels_given": labels is not None,
        "k_private": found.pairs.shape[1],
        "mirror": found.augmentation.mirror,
        "crop_padding": found.augmentation.padding,
        "prior": Path(prior.removeprefix(NAMED)).name,
        "seed": seed,
        "fit": found.fit,
        "verdict": found.verdict,
        "upright_log_odds": found.upright_log_odds,
        "may_be_negatives": found.may_be_negatives,
        "image_fits": found.image_fits.tolist(),
        "classes": None if found.classes is None else found.classes.tolist(),
        "pairs": found.pairs.tolist(),
    }
    pictures, columns = found.pictures(), int(np.ceil(np.sqrt(len(found.images))))
    sheet = tile(pictures, columns)
    if found.may_be_negatives:
        gap = np.full_like(sheet[:, : pictures.shape[2] // 2], GAP_GREY)
        sheet = np.hstack([sheet, gap, tile(255 - pictures, columns)])
    return _write(out, found.images, summary, png_bytes(sheet))


def read_array(path: Path) -> Floats:
    """The array in a .npy file, or the only one in a .npz. Nothing is ever unpickled."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            if len(names := loaded.files) == 1:
                return loaded[names[0]]
    except OSError as error:
        raise MiLibError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, EOFError, BadZipFile) as error:
        raise MiLibError(
            f"{path} is not a complete .npy file of numbers; pickles and object arrays are not read"
        ) from error
    raise MiLibError(f"{path} holds the arrays {names}; save the one you mean with numpy.save")


def _write(
    out: Path, images: Floats, summary: dict[str, Any], sheet: bytes | None = None
) -> dict[str, Any]:
    """Replace an earlier run's files, but only once all the new ones are written."""
    summary = {"format_version": FORMAT_VERSION, **summary}
    lines = ",\n".join(
        f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in summary.items()
    )
    with ExitStack() as drafts:
        text, array = (drafts.enter_context(atomic_path(out / name)) for name in (SUMMARY, IMAGES))
        if sheet is not None:
            drafts.enter_context(atomic_path(out / SHEET)).write_bytes(sheet)
        np.save(array, images)
        text.write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")
    if sheet is None:
        (out / SHEET).unlink(missing_ok=True)
    return summary
