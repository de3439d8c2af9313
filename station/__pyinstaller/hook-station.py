"""What PyInstaller cannot see: the registry and other data, and modules imported on first use."""

from PyInstaller.utils import hooks  # type: ignore

datas = hooks.collect_data_files("station") + hooks.copy_metadata("station")
hiddenimports = hooks.collect_submodules(
    "station", filter=lambda name: not name.startswith(("station.__", "station.testing"))
)
hiddenimports.append("_cffi_backend")  # PyNaCl's compiled part imports it.
