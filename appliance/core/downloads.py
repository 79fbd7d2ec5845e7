"""The one downloader for all models: pooch, with a pinned SHA-256 for each file and retries."""

import logging
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

from appliance.core.errors import DeviceError

HUB_URL = "https://huggingface.co"
RETRY_COUNT = 2
TIMEOUT_SECONDS = (8, 120)  # to connect, and between bytes
CHUNK_BYTES = 2**18


class RemoteFile(NamedTuple):
    """The URL of a file, and the SHA-256 that its content must have."""

    url: str
    sha256: str
    byte_range: range | None = None  # the part of the file that `sha256` covers; None is all of it


def download_file(remote: RemoteFile, directory: Path, label: str) -> Path:
    """Return the path of a verified copy of `remote` in `directory`. A verified copy from an earlier call is reused.

    `label` is shown in a progress bar, or in one line if stderr is no terminal.
    HF_ENDPOINT replaces the hub's address, as in the hub's own clients.
    """
    # Imported here, since every command imports this module and few download.
    import pooch
    import requests
    from tqdm import tqdm

    def require_partial_content(response: requests.Response, **_: Any) -> None:
        if remote.byte_range and response.status_code == requests.codes.ok:
            raise DeviceError("the server ignores range requests")

    pooch.get_logger().setLevel(logging.ERROR)
    url = remote.url.replace(HUB_URL, os.environ.get("HF_ENDPOINT", HUB_URL).rstrip("/"))
    headers = {"Range": f"bytes={remote.byte_range[0]}-{remote.byte_range[-1]}"} if remote.byte_range else {}
    name = remote.sha256
    cache = pooch.Pooch(directory, "", {name: f"sha256:{remote.sha256}"}, {name: url}, retry_if_failed=RETRY_COUNT)
    with tqdm(desc=label, total=1, unit="B", unit_scale=True, leave=False, disable=None) as progress_bar:
        if progress_bar.disable and not (directory / name).exists():
            print(f"Downloading {label}", file=sys.stderr)
        downloader = pooch.HTTPDownloader(
            progress_bar,
            CHUNK_BYTES,
            headers=headers,
            timeout=TIMEOUT_SECONDS,
            hooks={"response": require_partial_content},
        )
        try:
            return Path(cache.fetch(name, downloader=downloader))
        except requests.HTTPError as error:
            raise DeviceError(f"HTTP status {error.response.status_code}") from None
        except requests.RequestException as error:
            raise DeviceError(type(error).__name__) from None
        except ValueError:
            raise DeviceError("its SHA-256 checksum does not match") from None
