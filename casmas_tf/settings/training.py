"""Settings that say how a model is trained, and what it is compared with."""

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
from casmas_tf.settings.data import DataSettings
from casmas_tf.settings.model import ModelSettings
from casmas_tf.settings.uses import Use

BASELINES_HELP = (
    "Models to train and compare with: linear, lstm, other reference cells, zoo names or cells' "
    ".json files. An empty value, --baselines=, trains no baseline."
)


class MachineSettings(Settings):
    """How a run uses the hardware. A run can be resumed with other values."""

    topic = Topic.MACHINE
    use = (Use.ALWAYS,)

    checkpoint_seconds: float = flag(
        30.0, "Seconds between checkpoints.", at_least(0), defining=False
    )
    threads: int = flag(
        0,
        "The number of CPU threads. 0 uses the number that the run began with, or else all cores. "
        "Results repeat bit for bit only with the same number.",
        at_least(0),
        defining=False,
    )
    steps_per_call: int = flag(
        0,
        "How many steps run before Python waits for their logs. 0 uses 20 on a GPU and 1 on a CPU.",
        at_least(0),
        defining=False,
    )
    distribute: str = flag(
        "none",
        "mirrored shares each step among this machine's GPUs. multi_worker shares it among the "
        "processes that TF_CONFIG lists. In a model search, each gets trials of its own instead.",
        one_of("none", "mirrored", "multi_worker"),
        defining=False,
    )


class TrainingSettings(MachineSettings):
    """The optimizer, the batches and the seed."""

    topic = Topic.TRAINING

    seed: int = flag(
        0, "The seed of the initial weights, batches, dropout and sampled cells.", use=[Use.ALWAYS]
    )
    batch_size: int = flag(64, "The number of examples in a batch.", at_least(1), use=[Use.BATCHES])
    learning_rate: float = flag(
        0.003, "Adam's learning rate for the model's weights.", POSITIVE, use=[Use.LEARNING_RATE]
    )
    gradient_norm: float = flag(
        1.0, "Gradients are clipped to this global norm.", POSITIVE, use=[Use.NETWORK]
    )
    retrain_epochs: int = flag(
        12,
        "Epochs of the final training. The epoch with the best validation score is kept. A "
        "model search of seq2seq takes up to 100 unless this is given, and keeps the last.",
        at_least(1),
        use=[Use.NETWORK],
    )
    precision: str = flag(
        "float32",
        "bfloat16 rounds the inputs of the large matrix products in weight steps and rewards. "
        "Weights, states, scores and exports stay float32. It is slower on a CPU that has no "
        "bfloat16 instructions.",
        one_of("float32", "bfloat16"),
        use=[Use.NETWORK],
    )


class FitSettings(TrainingSettings, ModelSettings):
    """Everything that it takes to build a model for a task and train it."""


class BaselineSettings(FitSettings):
    """The further trainings that the final model is compared with."""

    topic = Topic.BASELINES
    use = (Use.ALWAYS,)

    seeds: int = flag(
        1,
        "How many times to train the cell and each baseline, with seeds from --seed upwards. The "
        "first training is exported, and verdicts take the spread of all into account.",
        at_least(1),
    )
    baselines: Sequence[str] = flag((), BASELINES_HELP)


class TeacherSettings(DataSettings):
    """Distillation from a larger model."""

    topic = Topic.TEACHER

    teacher: str = flag(
        "",
        "Texts and tagging: also learn from a larger model's answers. Give a run, a zoo name, a "
        "file of probabilities, or a pretrained transformer such as hf://OWNER/NAME, which is "
        "fine-tuned first. search:auto first searches without limits, with auto as its "
        "--embeddings.",
        defining=False,
        use=[Use.ALWAYS],
    )
    teacher_weight: float = flag(
        0.7,
        "The share of the loss that comes from the teacher's answers. The rest comes from labels.",
        Rule("above 0 and at most 1", lambda value: 0 < value <= 1),
        use=[Use.KIND, Use.TEACHER],
    )
    teacher_temperature: float = flag(
        2.0,
        "The teacher's and the student's logits are divided by this.",
        POSITIVE,
        use=[Use.KIND, Use.TEACHER],
    )
    unlabelled_texts: str = flag(
        "",
        "A file of texts without labels, which teach a small model. With --max_weights or "
        "--max_latency_ms, the best model without limits labels them, unless you give a --teacher. "
        "For seq2seq, a network is pretrained on them, and kept if validation gains.",
        defining=False,
        use=[Use.TEACHER],
    )
    extra_pairs: str = flag(
        "", "Another name for --unlabelled_texts.", defining=False, use=[Use.TEACHER]
    )
    augment: int = flag(
        0,
        "How many altered copies of each training example the teacher answers. The copies make "
        "epochs longer.",
        at_least(0),
        use=[Use.KIND, Use.TEACHER],
    )

    @property
    def unlabelled_file(self) -> str:
        """The file of unlabelled texts, under either of its flag's names."""
        return self.unlabelled_texts or self.extra_pairs

    def _check(self) -> None:
        super()._check()
        if self.unlabelled_texts and self.extra_pairs:
            raise SettingsError("--extra_pairs is another name for --unlabelled_texts. Give one.")
