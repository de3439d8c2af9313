"""PyInstaller finds this folder's hook through an entry point, so a bundle needs no flags."""

from pathlib import Path


def get_hook_dirs() -> list[str]:
    return [str(Path(__file__).parent)]
