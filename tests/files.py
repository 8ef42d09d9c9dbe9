"""Reading results as users do, and changing datasets as they come."""

import json

import nibabel as nib
import pandas as pd


def one(folder, pattern):
    (path,) = [path for path in folder.rglob(pattern) if ".work" not in path.parts]
    return path


def table(path):
    return pd.read_csv(path, sep="\t", keep_default_na=False, na_values=["n/a"])


def volume(path):
    return nib.load(path).get_fdata()


def sidecar(path):
    return json.loads(path.with_name(path.name.partition(".")[0] + ".json").read_text())


def edit_table(path, change):
    change(table(path)).to_csv(path, sep="\t", index=False, na_rep="n/a")


def edit_json(path, **fields):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | fields))


def state(folder):
    """Changes if anything is written under the folder, even a file that is removed again."""
    return {path: path.lstat().st_mtime_ns for path in (folder, *folder.rglob("*"))}
