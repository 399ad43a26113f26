"""Download the official split of Weibo21 from its authors' repository."""

import sys
from pathlib import Path

from salf_async.data.tables import is_table
from salf_async.errors import InputError

REPOSITORY_URL = "https://github.com/kennqiang/MDFEND-Weibo21"
DOWNLOAD_URL = (
    "https://raw.githubusercontent.com/kennqiang/MDFEND-Weibo21/"
    "a4da063132ef47c8d66de679e425e6f8833fdf65/data/"
)
SHA256 = {
    "train.pkl": "abdf5d89b3481798f602c1943ae674b007aabdac5f9db70c36d1463624844cd3",
    "val.pkl": "16f8b4c3b492cd592720f69ba3a3afdddc1765a3c5d8331386fed9ef82eb2b4a",
    "test.pkl": "41f3b3f23e783ed89bd09d25af5388cc0e26848a02f0f8f2eb8684d2eed98cab",
}
TERMS = (
    "Weibo21 is by Nan, Cao, Zhu, Wang and Li (MDFEND, CIKM 2021). It has no open licence: use it "
    "for research only, cite their paper and do not pass it on. They publish this split, and give "
    f"out the raw posts on application. Their terms: {REPOSITORY_URL}"
)


def ensure_downloaded(directory: Path) -> Path:
    """Download the files that `directory` lacks, unless it has another edition, and return it.

    Raises:
        InputError: A download fails or has the wrong checksum.
    """
    missing = [name for name in SHA256 if not (directory / name).is_file()]
    has_other_edition = len(missing) == len(SHA256) and any(map(is_table, directory.rglob("*")))
    if missing and not has_other_edition:
        _download_files(missing, directory)
    return directory


def _download_files(files: list[str], directory: Path) -> None:
    import pooch

    print(f"{TERMS}\nDownloading it into {directory}.", file=sys.stderr)
    pooch.get_logger().setLevel("WARNING")
    for name in files:
        try:
            downloader = pooch.HTTPDownloader(timeout=20)
            pooch.retrieve(
                DOWNLOAD_URL + name,
                f"sha256:{SHA256[name]}",
                name,
                directory,
                downloader=downloader,
            )
        except (OSError, ValueError) as error:
            # A network error's own text may contain a proxy's credentials.
            cause = "its checksum is wrong" if type(error) is ValueError else type(error).__name__
            raise InputError(
                f"Cannot download Weibo21's {name} ({cause}). Fetch {', '.join(SHA256)} from the "
                f"directory data/ of {REPOSITORY_URL} and put them in {directory}, or set "
                "SALF_DATA_DIR to the directory that holds weibo21/."
            ) from None
