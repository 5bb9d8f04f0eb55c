"""`colpo model`."""

from colpo_services.cli.console import command_app
from colpo_services.cli.model import cohort, evaluate, panels, registry, signoff, study, train

app = command_app("Train, evaluate, compare and activate models.")
app.command("cohort")(cohort.run)
app.command("study")(study.run)
app.command("evaluate")(evaluate.run)
app.command("panels")(panels.run)
app.command("train")(train.train)
app.command("recalibrate")(train.recalibrate)
app.command("list")(registry.list_models)
app.command("show")(registry.show)
app.command("shadow")(registry.shadow)
app.command("activate")(registry.activate)
app.command("preview")(signoff.preview)
app.command("validate")(signoff.validate)
app.command("revoke")(signoff.revoke)
app.command("export")(registry.export)
app.command("import")(registry.import_model)
