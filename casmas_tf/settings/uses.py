"""When a run uses a flag. `planning.unused_flags` finds out which of these hold for a plan."""

import enum


class Use(enum.Enum):
    """A condition for a flag to have an effect. Its value completes the sentence "It acts ..."."""

    ALWAYS = "in every run"
    KIND = "on the kinds of task that list it in `Kind.flags`"
    CLASSES = "only on a task with classes, and a regression has none"

    CELL_SEARCH = "only where a cell is searched, under --space=cell and without given cells"
    CONTROLLER = "only under --strategy=reinforce"
    EVOLUTION = "only under --strategy=evolution"
    MODEL_SPACE = "only under --space=model"
    BUDGET = (
        "only under --space=model, and not on joint training. The budget of a cell search is "
        "--search_rounds, and that of joint training is --retrain_epochs"
    )
    TRIALS = (
        "only where networks are tried, under --space=model. Joint training has one fixed network, "
        "and --add_to trains none, where --update would search again"
    )
    PROPOSALS = "only where cells or networks are searched"
    NEW_CELLS = "only on new cells, which a search or joint training makes"
    CELL_SIZE = "only on new cells, and on the shared weights that --cells run on"
    SEVERAL_TASKS = "only on a search of several tasks"

    NETWORK = "only on a network, and this run trains none"
    NEW_NETWORK = (
        "only on a network that a search makes, or that --cell or --baselines names. The members "
        "of --model_spec keep their own choices, and --add_to trains no network"
    )
    LEARNING_RATE = (
        "only on a new network, or on a --cell that is fine-tuned. The members of --model_spec "
        "keep their own choices, and --add_to trains no network"
    )
    BATCHES = "only on a new network or a pretrained teacher, and this run trains neither"
    OWN_ENCODER = (
        "only under --space=cell, or on a --cell that is trained from scratch. The networks of an "
        "ensemble read both texts with one encoder"
    )
    TOKEN_VECTORS = (
        "only on a network whose token vectors are open. The linear model has none, and a "
        "--model_spec names its own"
    )
    TOKEN_LIMIT = (
        "only on a network whose choices are open. The linear model reads at least 20,000 tokens "
        "of a text, and the members of --model_spec keep their own choices"
    )

    SEQUENCE = "only where tasks are learned one after another"
    EXACT = "only under --space=cell with --method=exact"
    PENALTY = "only under --method=penalty"
    L2 = "only under --method=l2"
    TEACHER = (
        "only with a --teacher. A search with --max_weights or --max_latency_ms makes its own "
        "teacher for --unlabelled_texts, and a model search of sources with targets needs none"
    )
