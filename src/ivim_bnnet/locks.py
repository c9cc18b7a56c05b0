"""Taking turns between processes, on any file system."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import SoftFileLease, Timeout

# A holder renews its lease three times in this many seconds. One that was killed on this machine
# is noticed at once, and one that was killed on another after this time.
LEASE = 15.0


@contextmanager
def lock_on(path: Path) -> Iterator[None]:
    """Keep other processes and threads off `path`. The holder may enter again.

    The lock is a hidden file beside `path`, since many clusters' file systems have no `flock`.
    """
    marker = path.with_name(f".{path.name}.lock")
    lease = SoftFileLease(marker, lease_duration=LEASE, is_singleton=True)
    while True:
        before = _if_empty(marker)
        with suppress(Timeout):
            held = lease.acquire(timeout=LEASE)
            break
        # filelock would wait for ever for a holder that died before it could write its name.
        if before is not None and before == _if_empty(marker):
            marker.unlink(missing_ok=True)
    with held:
        yield


def _if_empty(marker: Path) -> int | None:
    """When it was made, if it is an empty file."""
    with suppress(FileNotFoundError):
        if not (found := marker.stat()).st_size:
            return found.st_mtime_ns
    return None
