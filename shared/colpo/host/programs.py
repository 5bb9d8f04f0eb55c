"""Finding a server's programs: on PATH, or else from conda-forge, once, without root."""

import asyncio
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from platformdirs import user_cache_path

from colpo.domain.errors import ColpoError


class Package(NamedTuple):
    name: str
    versions: str  # Of conda-forge's builds.
    oldest_major: int  # Of a copy that is on PATH already.


def find_program(package: Package, *names: str, cache: Path | None = None) -> Path:
    """The first of the names that is on PATH and new enough, or else the package's own."""
    for name in names:
        if (found := shutil.which(name)) and _major_version(found) >= package.oldest_major:
            return Path(found)
    return _installed(package, cache or user_cache_path("colpo")) / "bin" / names[0]


def _major_version(program: str) -> int:
    said = subprocess.run([program, "--version"], capture_output=True, text=True, check=False)
    version = re.search(r"(\d+)\.\d+", said.stdout)
    return int(version[1]) if version else 0


def _installed(package: Package, cache: Path) -> Path:
    prefix = cache / package.name
    finished = prefix / ".installed"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / "install.lock"):
        if not finished.exists() or finished.read_text() != package.versions:
            print(f"Installing {package.name} from conda-forge into {prefix}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            try:
                asyncio.run(_install(package, prefix, cache))
            except Exception as error:  # Rattler's errors share no narrower base.
                cause = str(error).partition("\n")[0]
                raise ColpoError(
                    f"cannot get {package.name} from conda-forge ({cause}): install it on PATH"
                ) from None
            finished.write_text(package.versions)
    return prefix


async def _install(package: Package, prefix: Path, cache: Path) -> None:
    import rattler  # Needed once in a machine's life.

    records = await rattler.solve(
        ["conda-forge"],
        [f"{package.name} {package.versions}"],
        gateway=rattler.Gateway(cache_dir=cache / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)
