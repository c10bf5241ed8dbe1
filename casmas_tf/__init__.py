"""Finds small models for texts and captions, and grows them without forgetting.

Names load on first use, so that importing the package does not import TensorFlow.
"""

import importlib
from typing import Any

import wrapt

__version__ = "0.3.0.dev0"

_MODULES = {
    "TextClassifier": "estimators.text",
    "TextRegressor": "estimators.text",
    "Tagger": "estimators.tagger",
    "Seq2Seq": "estimators.seq2seq",
    "load": "estimators.loading",
    "CellSpec": "cells.spec",
    "DagCell": "cells.dag_cell",
    "DagRNN": "cells.dag_rnn",
    "SharedSpec": "cells.shared_spec",
    "search_cell": "own_models.search",
    "FoundCell": "own_models.search",
    "Choice": "spaces.search_space",
    "SearchSpace": "spaces.search_space",
    "cell_space": "cells.space",
    "cell_at": "cells.space",
    "architectures_of": "cells.architecture",
    "Controller": "search.controller",
    "ModelReward": "search.model_reward",
    "TaskReward": "search.rewards",
    "BlockSparsity": "continual.penalties",
    "L2Pull": "continual.penalties",
    "OrthogonalChange": "continual.penalties",
    "SparseChange": "continual.penalties",
    "FrozenBlocks": "continual.frozen_blocks",
    "UnitPruning": "continual.unit_pruning",
    "MultiTaskReward": "search.rewards",
    "TaskTurns": "search.turns",
    "read_video": "kinds.captions.frames.videos",
    "UserError": "errors",
    "CompareSettings": "settings",
    "ContinualSettings": "settings",
    "DoctorSettings": "settings",
    "EvaluateSettings": "settings",
    "ExplainSettings": "settings",
    "ExportSettings": "settings",
    "ExtractSettings": "settings",
    "InspectSettings": "settings",
    "PredictSettings": "settings",
    "ProbeSettings": "settings",
    "PublishSettings": "settings",
    "ReproduceSettings": "settings",
    "ScoreSettings": "settings",
    "SearchSettings": "settings",
    "ServeSettings": "settings",
    "SuggestSettings": "settings",
    "TrainSettings": "settings",
    "TuneSettings": "settings",
    "ZooSettings": "settings",
    "run_compare": "commands.compare",
    "run_continual": "commands.continual",
    "run_doctor": "commands.doctor",
    "run_evaluate": "commands.evaluate",
    "run_explain": "commands.explain",
    "run_export": "commands.export",
    "run_extract": "commands.extract",
    "run_inspect": "commands.inspect",
    "run_predict": "commands.predict",
    "run_probe": "commands.probe",
    "run_publish": "commands.publish",
    "run_reproduce": "commands.reproduce",
    "run_score": "commands.score",
    "run_search": "commands.search",
    "run_serve": "commands.serve",
    "run_suggest": "commands.suggest",
    "run_train": "commands.train",
    "run_tune": "commands.tune",
    "run_zoo": "commands.zoo",
}
__all__ = [*_MODULES, "zoo"]


def __getattr__(name: str) -> Any:
    if name == "zoo":
        return importlib.import_module(f"{__name__}.zoo")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])


def _register(keras: Any) -> None:
    cells = ("cells.dag_cell", "cells.dag_rnn_loader", "cells.reference.cells")
    for module in (*cells, "preprocessing.split_words"):
        importlib.import_module(f"{__name__}.{module}")


# Keras opens a `.keras` file only if its classes are registered. With this hook,
# `import casmas_tf` is enough, whether it comes before or after `import keras`.
wrapt.register_post_import_hook(_register, "keras")
