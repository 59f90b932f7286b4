from pathlib import Path
from typing import Any

from nnctl.errors import InputError
from nnctl.system.files import atomically, writing

PACKAGE = Path(__file__).parent.parent
PATTERNS = ("configs/**/*.yaml", "datasets/*.h5", "datasets/*.csv", "datasets/README.md")


def write_examples(folder: Path) -> dict[str, Any]:
    """Copy out the shipped configs and data. A file that is there already must be the same."""
    # A wheel carries them inside the package; a clone has them beside it.
    source = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parent
    contents = {
        folder / path.relative_to(source): path.read_bytes() for pattern in PATTERNS for path in source.glob(pattern)
    }
    with writing(folder):
        if changed := [path for path, content in contents.items() if path.exists() and path.read_bytes() != content]:
            raise InputError(f"{changed[0]} is there already, with other content; name another folder")
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomically(path) as partial:
                partial.write_bytes(content)
    return {"folder": str(folder), "files": len(contents), "first": str(folder / "configs/digits_mlp.yaml")}
