"""The keywords of the estimators. Each is the flag of the same name, and None means not given.

They are dataclass fields, because that writes the explicit `__init__` that scikit-learn reads.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class Keywords:
    """What every estimator takes.

    Attributes:
        task: The name of the task in the saved run, as `--add_to` and TF Serving know it.
        verbose: Whether `fit` shows a progress bar. Notes on the data go to the report, and to the
            logger `casmas_tf`.
    """

    task: str = "model"
    verbose: bool = True

    # The budget and the limits
    minutes: float | None = None
    trials: int | None = None
    max_latency_ms: float | None = None
    max_weights: int | None = None
    seed: int | None = None
    threads: int | None = None

    # What is searched, or else trained as it is given
    space: str | None = None
    strategy: str | None = None
    pinned: Sequence[str] | None = None
    cell: str | None = None
    model_spec: str | None = None
    baselines: Sequence[str] | None = None
    seeds: int | None = None
    zoo: str | None = None

    # Validation
    holdout_share: float | None = None
    split_seed: int | None = None

    # The model and its training
    embeddings: str | None = None
    tokenizer: int | None = None
    vocabulary_size: int | None = None
    keep_rare_words: bool | None = None
    nodes: int | None = None
    units: int | None = None
    input_size: int | None = None
    dropout: float | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    gradient_norm: float | None = None
    retrain_epochs: int | None = None
    precision: str | None = None

    # The search of the cell alone
    cell_output: str | None = None
    cell_state: str | None = None
    search_rounds: int | None = None
    weight_steps: int | None = None
    controller_steps: int | None = None
    cells_per_update: int | None = None
    controller_learning_rate: float | None = None
    entropy_weight: float | None = None
    temperature: float | None = None
    population: int | None = None
    derive_samples: int | None = None
    shortlist: int | None = None
    shortlist_epochs: int | None = None

    # Distillation
    teacher: str | None = None
    unlabelled_texts: str | None = None


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class TextKeywords(Keywords):
    """What a classifier and a regressor take besides. The columns are those of a data frame."""

    metric: str | None = None
    max_tokens: int | None = None
    calibrate: bool | None = None
    keep_rows: int | None = None
    token_table: str | None = None
    separate_encoders: bool | None = None

    text_column: str | None = None
    first_column: str | None = None
    second_column: str | None = None
    numeric_columns: Sequence[str] | None = None
    categorical_columns: Sequence[str] | None = None
    image_column: str | None = None
    backbones: Sequence[str] | None = None

    teacher_weight: float | None = None
    teacher_temperature: float | None = None
    extra_pairs: str | None = None
    augment: int | None = None


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class ClassKeywords(TextKeywords):
    """What only a classifier takes. Both name classes by their labels, as in `{1: 5.0}`."""

    class_weights: Mapping[Any, float] | Sequence[str] | None = None
    positive_label: Any = None
