"""Fit every diffusion scan of a BIDS data set, redoing only what is unfinished or has changed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ivim_bnnet.io.bids.layout import Layout
from ivim_bnnet.io.bids.output import check_dataset, start_dataset
from ivim_bnnet.workflows.scan.options import ScanOptions
from ivim_bnnet.workflows.study.cluster import run_on_cluster
from ivim_bnnet.workflows.study.job import Job, Outcome, describe_choices, run_job


def fit_study(
    layout: Layout,
    out: Path,
    options: ScanOptions,
    *,
    labels: Sequence[str] = (),
    scheduler: str | None = None,
    overwrite: bool = False,
    say: Callable[[str], None] = lambda text: None,
) -> list[Outcome]:
    """The participant level. A scan that fails has that as its outcome, and stops no other."""
    check_dataset(out, [layout.root, *layout.derivatives])
    scans = layout.scans(labels, options.settings.model)
    choices = describe_choices(options)
    if options.settings.network is not None:  # workers have other working folders
        network = Path(options.settings.network).absolute()
        options = replace(options, settings=replace(options.settings, network=network))
    out = out.resolve()
    start_dataset(out)
    jobs = [Job(scan, out, options, choices, bool(layout.derivatives), overwrite) for scan in scans]
    running = map(run_job, jobs) if scheduler is None else run_on_cluster(jobs, scheduler, say)
    outcomes = []
    for outcome in running:
        outcomes.append(outcome)
        detail = f" in {outcome.seconds:.1f} s" if outcome.state == "fitted" else ""
        lines = [f"[{len(outcomes)}/{len(jobs)}] {outcome.scan}: {outcome.state}{detail}"]
        lines += [f"  {note}" for note in outcome.notes]
        lines += [f"  Warning: {warning}" for warning in outcome.warnings]
        lines += [f"  Error: {outcome.error}"] if outcome.error else []
        say("\n".join(lines))
    return outcomes
