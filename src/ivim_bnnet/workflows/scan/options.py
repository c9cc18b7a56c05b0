"""The choices for fitting one scan. Apart from the workflow, so that `--help` loads little."""

from dataclasses import dataclass

from ivim_bnnet.methods.settings import Settings


@dataclass(frozen=True)
class ScanOptions:
    """Everything but the files. A study applies one set to all its scans."""

    settings: Settings = Settings()
    checks: bool = True  # refuse data that contradict the b-values; if False, only warn
    exclude_volumes: tuple[int, ...] = ()  # counting from 0
    report: bool = True
    title: str = "IVIM fit"  # not the file's name, which often holds the patient's
