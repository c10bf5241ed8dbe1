"""The records that a kind hands to the rest of the program. A kind may add keys to each."""

from typing import Any, NotRequired, TypedDict

from casmas_tf.metrics.metric import Interval


class TeacherScores(TypedDict, total=False):
    """A teacher's own test scores. They are unknown if its answers came from a file."""

    test: dict[str, float]
    test_interval: dict[str, Interval]


class TeacherAnswers(TeacherScores):
    """A teacher's outputs for each training example, and then for each unlabelled example.

    A tagger answers only unlabelled sentences, with their `tokens` and each tag's number.

    Attributes:
        knows_validation: Whether the teacher has trained on the student's validation rows.
    """

    answers: list[list[float]]
    tokens: NotRequired[list[list[str]]]
    knows_validation: NotRequired[bool]


class TeacherRecord(TeacherScores):
    """What a result says about the teacher, with the number of `unlabelled` examples."""

    name: str
    unlabelled: int


class Scores(TypedDict):
    """A model's scores on a test split.

    Attributes:
        metric: The name of the main metric.
        test, test_interval: The score and the 95% interval, by the name of each metric.
        notes: What `Kind.notes` said about the data, for the report.
        majority: The scores of always giving the same answer. That answer is under "label".
    """

    metric: str
    test: dict[str, float]
    test_interval: dict[str, Interval]
    majority: dict[str, Any]
    teacher: NotRequired[TeacherRecord]
    notes: NotRequired[list[str]]


class SplitScores(Scores):
    """Scores, with the size and the origin of each split that went into them.

    Attributes:
        selected_on_test: Whether the test rows also chose the model.
        learned_rows: In `evaluate`, how many rows of a new file the model has learned.
    """

    examples: dict[str, int]
    origins: dict[str, str]
    selected_on_test: bool
    learned_rows: NotRequired[int]


class TaskScores(SplitScores):
    """Scores with the name of their kind, which is enough to put them into words."""

    kind: str


class ExampleResults(TypedDict):
    """`examples/TASK.json`: the result of each example, for `compare` to resample.

    Attributes:
        fingerprints: A hash of each split's examples.
        keys: A hash of each example, by which two different splits can be compared on the examples
            that they share. It is missing if an example's score depends on the whole split.
        validation, test: The columns of `Evaluation.examples`.
    """

    fingerprints: dict[str, str]
    keys: NotRequired[dict[str, list[str]]]
    validation: dict[str, list[Any]]
    test: dict[str, list[Any]]


class Estimate(TypedDict):
    """A test score by the main metric, with its 95% interval."""

    score: float
    interval: Interval


class Findings(TypedDict):
    """`probes/TASK.json`: what each probe found. A probe that suspects a cue has "alarm" set."""

    synthetic: bool
    probes: dict[str, dict[str, Any]]


class GroupScore(TypedDict):
    """The accuracy on the test examples of some classes."""

    classes: int
    examples: int
    accuracy: float


class Added(TypedDict):
    """What `--add_to` has brought. `groups` has "earlier" and "new", if there are new classes."""

    new_classes: list[str]
    groups: dict[str, GroupScore]
