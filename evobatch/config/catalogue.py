"""Discovery of the available config files: the built-in ones, and those in the user's directories."""

from collections.abc import Sequence
from pathlib import Path

from evobatch.errors import InputError

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A wheel has the directory inside the package; a checkout has it next to the package.
BUILTIN_CONFIG_DIRECTORY = (
    _PACKAGE_DIRECTORY / "conf"
    if (_PACKAGE_DIRECTORY / "conf").is_dir()
    else _PACKAGE_DIRECTORY.parent / "conf"
)


def find_config_groups(config_directories: Sequence[Path] = ()) -> dict[str, dict[str, Path]]:
    """Return the path of every config file, by group name and then option name.

    The built-in directory is searched first, then `config_directories`. Raises `InputError` if one of
    those is not a directory, or if two different files define the same option.
    """
    groups: dict[str, dict[str, Path]] = {}
    for directory in (BUILTIN_CONFIG_DIRECTORY, *config_directories):
        if not directory.is_dir():
            raise InputError(f"--config-dir: {directory} is not a directory.")
        for path in sorted(directory.glob("*/*.yaml")):
            first_path = groups.setdefault(path.parent.name, {}).setdefault(path.stem, path)
            if not first_path.samefile(path):
                raise InputError(
                    f"{path} has the same name as {first_path}, which would shadow it. Rename the file."
                )
    return groups


def list_public_options(options: dict[str, Path]) -> list[str]:
    """Return the option names in `options`, except those starting with `_`, which other files include.

    `options` has the path of each config file of one group, by option name."""
    return [name for name in options if not name.startswith("_")]


def read_config_description(path: Path) -> str:
    """Return the first comment of the config file at `path`, which describes it, or "" if it has none."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    return next((line.lstrip("# ") for line in lines if line.startswith("#") and "@package" not in line), "")
