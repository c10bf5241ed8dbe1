"""Settings of the cell search, for one task, for several at once, and for one after another."""

import math
import os
from collections.abc import Sequence

from casmas_tf.settings.base import (
    POSITIVE,
    Rule,
    Settings,
    SettingsError,
    Topic,
    at_least,
    flag,
    one_of,
)
from casmas_tf.settings.model import NetworkSettings
from casmas_tf.settings.training import FitSettings, TrainingSettings
from casmas_tf.settings.uses import Use

DEFAULT_MINUTES = 4.0
PINNABLE = ("nodes", "units", "input_size", "dropout", "learning_rate", "batch_size", "max_tokens")
"""The flags that a model search chooses by itself, unless they are given."""

RIVALS = ("joint", "joint_finetune", "replay")
"""The values of `--method` that train on the earlier tasks' data again."""

OF_MODEL_SPACE = ("minutes", "trials", "max_latency_ms", "max_weights", "token_table")

METHOD_FLAGS = {
    "exact": ("unit_cost", "max_task_units"),
    "penalty": ("sparsity_weight", "change_sparsity_weight", "orthogonality_weight"),
    "l2": ("l2_weight",),
}
"""The flags that have an effect under each `--method`."""


class CellSpaceSettings(TrainingSettings):
    """The cells to choose from, and the strategy that proposes them."""

    topic = Topic.SEARCH

    strategy: str = flag(
        "reinforce",
        "How cells are proposed: reinforce, random or evolution. All three get the same budget. "
        "A model search of plain text or seq2seq uses evolution unless this is given.",
        one_of("reinforce", "random", "evolution"),
        use=[Use.PROPOSALS],
    )
    nodes: int = flag(6, "The number of nodes in the cell.", at_least(1), use=[Use.CELL_SIZE])
    cell_output: str = flag(
        "leaves",
        "Which nodes are averaged into the output: leaves or all.",
        one_of("leaves", "all"),
        use=[Use.NEW_CELLS],
    )
    cell_state: str = flag(
        "output",
        "What the cell carries to the next time step: its output, or its last node.",
        one_of("output", "last"),
        use=[Use.NEW_CELLS],
    )


class CellSearchSettings(CellSpaceSettings):
    """The budget of a cell search, and how its strategy learns."""

    topic = Topic.SEARCH
    use = (Use.CELL_SEARCH,)

    search_rounds: int = flag(
        20, "The number of rounds. Each has weight steps, then controller steps.", at_least(1)
    )
    weight_steps: int = flag(
        100, "Training batches per round and task. Each batch gets a new cell.", at_least(1)
    )
    controller_steps: int = flag(
        30, "Controller updates per round, or tournaments per round in evolution.", at_least(0)
    )
    controller_device: str = flag(
        "cpu",
        "Where the controller of a cell search draws cells and learns. The cells are scored on a "
        "GPU in either case, if there is one.",
        one_of("cpu", "gpu"),
        defining=False,
        use=[Use.CONTROLLER],
    )
    cells_per_update: int = flag(
        8, "How many cells each update or tournament scores on one validation batch.", at_least(1)
    )
    controller_learning_rate: float = flag(
        0.0035, "Adam's learning rate for the controller.", POSITIVE, use=[Use.CONTROLLER]
    )
    entropy_weight: float = flag(
        0.001,
        "The bonus for each nat of the controller's entropy. Rewards are on a scale of 1.",
        at_least(0),
        use=[Use.CONTROLLER],
    )
    temperature: float = flag(
        1.0, "The controller's logits are divided by this.", POSITIVE, use=[Use.CONTROLLER]
    )
    population: int = flag(
        50, "evolution: the number of cells in the population.", at_least(2), use=[Use.EVOLUTION]
    )
    derive_samples: int = flag(
        40,
        "How many cells to sample after the last round and rank on the whole validation split.",
        at_least(1),
    )
    shortlist: int = flag(
        6,
        "How many of the best-ranked cells to train separately. The worse half is dropped after "
        "each round. 1 takes the best cell under shared weights, as the paper does.",
        at_least(1),
    )
    shortlist_epochs: int = flag(
        3,
        "Epochs in the shortlist's first round. Each round doubles them, up to --retrain_epochs.",
        at_least(1),
    )

    def _check(self) -> None:
        super()._check()
        if self.strategy == "evolution" and not 2 <= self.cells_per_update <= self.population:
            raise SettingsError(
                "--strategy=evolution needs --cells_per_update, the size of a tournament, from 2 "
                f"to --population={self.population}, but it is {self.cells_per_update}."
            )
        if self.cell_output == "all" and self.nodes == 1:
            raise SettingsError("--cell_output=all needs --nodes of at least 2.")


class SearchStageSettings(CellSearchSettings, FitSettings):
    """Everything that it takes to build models for tasks and search a cell for them."""


class ModelSearchSettings(SearchStageSettings):
    """What is searched besides the cell, and the budget and the limits of that search."""

    topic = Topic.MODEL_SEARCH

    space: str = flag(
        "model",
        "model searches the whole model, and ends with an ensemble. cell is the paper's search of "
        "the cell alone. If --space is left out, --search_rounds, --weight_steps, "
        "--controller_steps, or a flag that works only with cells, means cell.",
        one_of("model", "cell"),
        use=[Use.ALWAYS],
    )
    minutes: float = flag(
        0.0,
        "How long the run, or each step of a continual run, may take. With a pretrained encoder, 0 "
        "gives a search up to 7 for texts, 13 for reading and 14 for tagging. Otherwise it means "
        f"{DEFAULT_MINUTES:g}, or 8 for captions, reading or plain text, or 10 for seq2seq. There "
        "is no limit if --trials is given. A search for a teacher gets half, or with 0 its own "
        "time.",
        at_least(0),
        use=[Use.BUDGET],
    )
    trials: int = flag(
        0,
        "How many networks to try. Unlike --minutes, this gives the same result every time.",
        at_least(0),
        use=[Use.BUDGET],
    )
    max_latency_ms: float = flag(
        0.0,
        "The longest that the model may take for one typical example on this machine. 0 is no "
        "limit.",
        at_least(0),
        use=[Use.TRIALS],
    )
    max_weights: int = flag(
        0, "The most weights that the model may have. 0 is no limit.", at_least(0), use=[Use.TRIALS]
    )
    token_table: str = flag(
        "",
        "Pretrained token vectors that the search may use: hf://OWNER/NAME, a keras-hub preset, a "
        "folder that holds such a model, or a GloVe or word2vec text file.",
        use=[Use.KIND, Use.MODEL_SPACE],
    )
    keep_rows: int = flag(
        0,
        "How many test rows of each class to keep in the run's checkpoint, so that continual "
        "--add_to can test the earlier classes too. They are never exported.",
        at_least(0),
        use=[Use.MODEL_SPACE],
    )
    pinned: Sequence[str] = flag(
        (),
        f"The flags whose values every network uses. By default they are those that you give of "
        f"{', '.join(PINNABLE)}. The search chooses the others.",
        Rule(f"among {', '.join(PINNABLE)}", lambda names: set(names) <= set(PINNABLE)),
        use=[Use.MODEL_SPACE],
    )

    def _check(self) -> None:
        super()._check()
        if self.token_table and self.names_pretrained:
            raise SettingsError("Give either --token_table or --embeddings, but not both.")
        if os.path.exists(path := os.path.expanduser(self.token_table)):
            object.__setattr__(self, "token_table", os.path.abspath(path))

    @property
    def seconds(self) -> float:
        """The time that a planned run may take."""
        return 60 * (self.minutes or math.inf)


class MultiTaskSettings(Settings):
    """How several tasks share a search, and which task tests the cell."""

    topic = Topic.MULTI_TASK

    transfer_to: Sequence[str] = flag(
        (),
        "A task that the search does not see. The cell is trained on it instead of on --tasks.",
        defining=False,
        use=[Use.ALWAYS],
    )
    transfer_table: bool = flag(
        False,
        "Also search each task of --tasks and --transfer_to separately, and train those cells on "
        "the target task as baselines. This gives the paper's table 4.",
        use=[Use.ALWAYS],
    )
    task_weights: Sequence[str] = flag(
        (),
        "How much each of --tasks counts in the reward, as in 2,1. By default all count equally.",
        use=[Use.SEVERAL_TASKS],
    )
    standardize_rewards: bool = flag(
        False,
        "Scale each task's rewards to the same spread over the cells, so that a small, noisy task "
        "cannot steer the search.",
        use=[Use.CELL_SEARCH],
    )


class MethodSettings(NetworkSettings):
    """How continual learning protects earlier tasks."""

    topic = Topic.CONTINUAL

    method: str = flag(
        "exact",
        "exact freezes the weights that earlier tasks read. Under --space=cell, penalty applies "
        "the paper's conditions, l2 pulls the weights towards their old values, and none is plain "
        "fine-tuning. Under --space=model, three more need the earlier tasks' data: joint trains "
        "one network on all tasks, joint_finetune then fine-tunes a copy for each, and replay adds "
        "one task at a time while training on the earlier ones too.",
        one_of("exact", "penalty", "l2", "none", *RIVALS),
        use=[Use.ALWAYS],
    )
    unit_cost: float = flag(
        0.005,
        "exact: the price of a new unit. A unit is kept if it accounts for about this share of "
        "the drop in loss. Higher values give a narrower model, and 0 keeps every unit.",
        at_least(0),
        use=[Use.SEQUENCE, Use.EXACT],
    )
    max_task_units: int = flag(
        0,
        "exact: how many new units a task is offered, which is the most that it can keep. 0 offers "
        "all unused units, and at least half of --units.",
        at_least(0),
        use=[Use.SEQUENCE, Use.EXACT],
    )
    sparsity_weight: float = flag(
        0.001,
        "penalty: the weight of condition 1, the row norms of the first task's weights.",
        at_least(0),
        use=[Use.PENALTY],
    )
    change_sparsity_weight: float = flag(
        0.001,
        "penalty: the weight of condition 2.1, the row norms of a later task's weight change.",
        at_least(0),
        use=[Use.PENALTY],
    )
    orthogonality_weight: float = flag(
        0.001,
        "penalty: the weight of condition 2.2, the product of the old weights and their change.",
        at_least(0),
        use=[Use.PENALTY],
    )
    l2_weight: float = flag(
        0.01, "l2: the weight of the sum of squared changes.", at_least(0), use=[Use.L2]
    )
    rescore_cell: str = flag(
        "own",
        "own scores each earlier task with the cell that was found for it. latest is an ablation "
        "that scores all tasks with the latest task's cell.",
        one_of("own", "latest"),
        use=[Use.SEQUENCE],
    )
