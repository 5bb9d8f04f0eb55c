"""`colpo model study`."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from colpo.settings import Settings
from colpo_services.cli.console import JsonOption, out, print_json, printable
from colpo_services.cli.model.evaluate import print_figures, show
from colpo_services.cli.model.network_options import SeedOption
from colpo_services.cli.model.running import (
    FEW_CASES,
    JobsOption,
    check_report_path,
    showing_progress,
    write_report,
)
from colpo_services.cli.model.sources import REFERENCE, SourceArgument, load_cases


def run(
    source: SourceArgument = REFERENCE,
    report: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("study.html"),
    quick: Annotated[
        bool, typer.Option("--quick", help="For a first look: 4 topologies and 3 folds.")
    ] = False,
    seed: SeedOption = 0,
    jobs: JobsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Repeat the paper's study on some cases, and see whether anything beats the hybrid there."""
    check_report_path(report)
    threshold, cases = Settings.load().risk_threshold, load_cases(source)
    from colpo.study import method, wording  # Slow to import.
    from colpo.study.agreement import compare_with_paper
    from colpo.study.report import study_report

    effort = method.QUICK if quick else method.FULL
    with showing_progress(jobs or (1 if quick and len(cases) < FEW_CASES else None)) as workers:
        study = method.run_study(cases, effort, seed, threshold, workers)
    command = _train_command(source, study.sigma, study.hidden_layers, seed)
    write_report(report, study_report(study, command))
    if as_json:
        paper = compare_with_paper(study)
        print_json(asdict(study) | {"train_command": command, "beside_paper": paper})
        return
    for caution in wording.study_cautions(study):
        out.print(caution, end="\n\n")
    show(wording.contest_table(study))
    out.print(wording.contest_outcome(study), end="\n\n")
    print_figures(study.evaluation)
    out.print(wording.search_outcome(study))
    out.print(f"  {printable(command)}", soft_wrap=True)


def _train_command(source: str, sigma: float, hidden: tuple[int, ...], seed: int) -> str:
    options = ["--sigma", f"{sigma:g}", "--hidden", ",".join(map(str, hidden))]
    seeded = ["--seed", str(seed)] if seed else []
    return shlex.join(["colpo", "model", "train", source, *options, *seeded])
