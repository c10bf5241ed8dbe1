"""The commands: what each is for, its settings, and how its result is printed."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from casmas_tf import settings
from casmas_tf.cli import analysis, captions, printing, products, summaries


class Command(NamedTuple):
    """The command NAME runs `casmas_tf.run_NAME`, and prints the lines that `show` makes of it.

    Attributes:
        usual_flags: The names of those that `--help` shows, with spaces between them.
    """

    settings: type[settings.Settings]
    show: Callable[[Any, Any], Iterator[str]]
    summary: str
    example: str
    usual_flags: str
    positional: Sequence[str] = ()
    failed: Callable[[Any], bool] = lambda result: False


_EVERYDAY = {
    "suggest": Command(
        settings.SuggestSettings,
        printing.suggestions,
        "Write a sheet of the rows that are most worth labelling next.",
        "--input=pile.csv --rows=300 --output=tickets.csv",
        "input rows output model labelled text_column label_column random_share kind embeddings",
    ),
    "inspect": Command(
        settings.InspectSettings,
        analysis.inspection,
        "Show what is read from your data: columns, splits, labels and rows left out.",
        "--tasks=tickets.csv",
        "tasks text_column first_column second_column label_column kind group_column encoding",
    ),
    "search": Command(
        settings.SearchSettings,
        summaries.of_run,
        "Find the best model for your data, compare it with baselines and export it.",
        "--tasks=tickets.csv --run_dir=runs/tickets",
        "tasks run_dir text_column label_column kind metric minutes max_latency_ms max_weights "
        "unlabelled_texts embeddings group_column",
    ),
    "predict": Command(
        settings.PredictSettings,
        printing.predictions,
        "Answer new texts or a file, as JSON lines or as a sheet.",
        '--model=runs/tickets --text="My card is lost"',
        "model text input output top_k threshold text_column id_columns task",
    ),
    "evaluate": Command(
        settings.EvaluateSettings,
        summaries.of_evaluation,
        "Score a trained model on labelled data, and list its mistakes.",
        "--model=runs/tickets --tasks=may.csv --output=mistakes.xlsx",
        "model tasks output metric text_column label_column task",
    ),
    "explain": Command(
        settings.ExplainSettings,
        analysis.explanation,
        "Show which words or frames led to each answer.",
        '--model=runs/tickets --text="My card is lost" --html=why.html',
        "model text input rows html text_column task",
    ),
    "continual": Command(
        settings.ContinualSettings,
        printing.sequence,
        "Add tasks, rows or classes to a model, without forgetting what it has learned.",
        "--from_run=runs/tickets --add_to=tickets --tasks=tickets=may.csv --run_dir=runs/may",
        "tasks run_dir from_run add_to relabel update remove text_column label_column "
        "metric minutes embeddings",
    ),
    "compare": Command(
        settings.CompareSettings,
        printing.comparison,
        "Say whether the scores of runs differ significantly.",
        "runs/may runs/tickets",
        "runs task split metric leaderboard plot",
        positional=["runs"],
    ),
}
_DEPLOYMENT = {
    "serve": Command(
        settings.ServeSettings,
        lambda result, given: iter(()),
        "Answer TF Serving's REST API on this machine, without TF Serving.",
        "--model=runs/tickets",
        "model port host name task max_body_mb max_rows max_queue",
    ),
    "publish": Command(
        settings.PublishSettings,
        products.publication,
        "Put a run's changed models into a folder for TF Serving, as new versions.",
        "--model=runs/tickets --serving_dir=serving",
        "model serving_dir name task base_path",
    ),
    "export": Command(
        settings.ExportSettings,
        products.conversion,
        "Write a model for ONNX Runtime or LiteRT, or a faster model that a search has found.",
        "--model=runs/tickets --format=onnx --int8 --output=tickets_onnx",
        "model output format int8 frontier max_latency_ms max_weights tasks task",
    ),
    "zoo": Command(
        settings.ZooSettings,
        products.zoo,
        "List, show, add, build or verify the entries of the model zoo.",
        "add tickets --model=runs/tickets --zoo=my_zoo",
        "action names zoo model part summary credit terms data",
        positional=["action", "names"],
    ),
    "doctor": Command(
        settings.DoctorSettings,
        products.findings,
        "Try a GPU, ELMo, Java and TF Serving on this machine.",
        "--checks=gpu,java",
        "checks server start_server",
        failed=products.has_failed,
    ),
}
_RESEARCH = {
    "train": Command(
        settings.TrainSettings,
        summaries.of_run,
        "Train a given cell or model spec without a search, score it and export it.",
        "--tasks=synthetic/logic --cell=lstm --run_dir=runs/lstm",
        "tasks run_dir cell model_spec embeddings units learning_rate dropout retrain_epochs "
        "baselines seeds teacher",
    ),
    "tune": Command(
        settings.TuneSettings,
        printing.tuning,
        "Find a cell's learning rate, width and dropout, or the continual coefficients.",
        "--tasks=synthetic/logic --cell=lstm --run_dir=runs/tuned",
        "tasks run_dir cell cells tune tuner trials retrain_epochs seed",
    ),
    "probe": Command(
        settings.ProbeSettings,
        analysis.probes,
        "Find out whether a model of texts leans on shallow cues.",
        "--model=runs/tickets",
        "model tasks twins filler train_second_alone task",
    ),
    "extract": Command(
        settings.ExtractSettings,
        captions.extraction,
        "Turn videos or photos into features, with pretrained image models.",
        "--videos=data/clips/videos --output=data/clips/features",
        "videos output backbones frames_per_second",
    ),
    "score": Command(
        settings.ScoreSettings,
        captions.scores,
        "Score captions against references: BLEU-4, ROUGE-L, CIDEr and METEOR.",
        "--predictions=captions.json --references=data/msvd/sents_test_lc_nopunc.txt",
        "predictions references encoding",
    ),
    "reproduce": Command(
        settings.ReproduceSettings,
        products.paper_tables,
        "Run tables of the paper on your copy of its data, and set its figures beside ours.",
        "1 random --data=data --run_dir=runs/paper",
        "tables data run_dir run changes",
        positional=["tables"],
    ),
}
GROUPS = {"Everyday": _EVERYDAY, "Deployment": _DEPLOYMENT, "Research": _RESEARCH}
COMMANDS = {name: command for group in GROUPS.values() for name, command in group.items()}
