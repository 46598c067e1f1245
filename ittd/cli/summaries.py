"""The table of commands."""

LIGHTNING_COMMANDS = {
    "fit": "Pretrain and calibrate a method on the known classes.",
    "test": "Run a labelled stream through a method and score it.",
    "predict": "Classify a directory of unlabelled images, continuing from the last run.",
}
# Each module has a `main(arguments)` or names another function, and is imported only when its command runs.
OTHER_COMMANDS = {
    "review": ("ittd.cli.review", "Look at a project in the browser, and answer its questions."),
    "status": ("ittd.cli.project_commands:run_status", "Show a project's counts by class and day, news and accuracy."),
    "export": (
        "ittd.cli.project_commands:run_export",
        "Write a project's table, class folders or a frozen classifier.",
    ),
    "import": ("ittd.cli.project_commands:run_import", "Add existing labels from a spreadsheet or a COCO file."),
    "undo": ("ittd.cli.project_commands:run_undo", "List a project's answers, or undo some."),
    "rollback": ("ittd.cli.project_commands:run_rollback", "List a project's saved states, or go back to one."),
    "restore": ("ittd.cli.project_commands:run_restore", "Rebuild a damaged project database from its backup."),
    "embed": ("ittd.cli.embed", "Write the features of a data set to an embeddings file."),
    "demo": ("ittd.cli.demo", "With no download: fit and test on digits, or --review a made-up project."),
    "grid": ("ittd.cli.grid.command", "Run a grid of methods, data, settings and seeds, and write its tables."),
    "fetch": ("ittd.cli.fetch", "Download weights and data for machines without a network."),
    "benchmark": ("ittd.cli.benchmark.command", "Measure throughput, latency and memory."),
}
