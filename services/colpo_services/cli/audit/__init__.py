"""`colpo audit`."""

from colpo_services.cli.audit import accuracy, lab, lists, risk
from colpo_services.cli.audit.request import add_report
from colpo_services.cli.console import command_app

app = command_app("Answer QA questions from the stored predictions and histology.")

for panel, commands in {
    "Accuracy": (
        *(accuracy.summary, accuracy.trend, accuracy.confusion, accuracy.assays, accuracy.shadow),
        *(risk.roc, risk.calibration),
    ),
    "Women": (
        *(lists.missed, lists.discrepancies, lists.no_follow_up, lists.unmatched),
        *(lists.look_back, lists.cases, lists.lot, lists.sample),
    ),
    "The lab": (lab.correlation, lab.follow_up, lab.workload, lab.intake),
}.items():
    for command in commands:
        add_report(app, command, panel)
