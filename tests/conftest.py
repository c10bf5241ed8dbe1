import functools
import gc
import os
from pathlib import Path

import filelock
import hypothesis
import pytest
import tensorflow as tf
from matplotlib.figure import Figure
from tensorflow.python.framework import ops

from casmas_tf import SearchSettings, TrainSettings, run_search, run_train
from casmas_tf.cells import member_types
from casmas_tf.cli.main import main
from casmas_tf.export import saved_models
from casmas_tf.kinds import registry
from casmas_tf.models.task import Task
from casmas_tf.planning import embeddings
from casmas_tf.reports import report
from casmas_tf.reports.tensorboard import Board
from tests.backbone.tiny import write_tiny_encoder
from tests.kinds.least_squares import LEAST_SQUARES
from tests.kinds.series import write_series
from tests.kinds.toy import SeriesKind
from tests.processes import Process
from tests.samples import MODEL_SEARCH, SMALL_RUN, WHOLE_SEARCH, write_order_task, write_task

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--one-core-each", action="store_true", help="Give each worker its own core.")


def pytest_configure(config):
    """The tests' models are tiny, so most of their time would go into preparing graphs."""
    # Grappler takes a fifth of that time. Tests that start a process or a C++ session keep it.
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    tf.debugging.disable_traceback_filtering()  # It wraps every op that is traced.
    # Recording where each op was made takes a twentieth, because pytest's stacks are deep.
    ops._create_c_op = functools.partial(ops._create_c_op, extract_traceback=False)
    # The garbage collector takes a twentieth, by walking the graphs again and again.
    gc.set_threshold(10_000, 10, 20)
    # Two workers whose threads spin for the same cores are slower.
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    if worker and config.getoption("--one-core-each") and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[int(worker.removeprefix("gw")) % len(cores)]])


@pytest.fixture(scope="module", autouse=True)
def survivors_frozen():
    """What outlives a file's tests is mostly cached for good, so later collections skip it."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def drawn_pictures():
    return {}


@pytest.fixture(scope="module", autouse=True)
def each_layout_drawn_once(request, drawn_pictures):
    """Drawing is most of a report's cost, and only the tests of reports look at the pictures."""
    draw, show = report._data_url, Board.figure

    def drawn_once(figure):
        layout = (*figure.get_size_inches(), *(axes.get_title() for axes in figure.axes))
        if layout not in drawn_pictures:
            drawn_pictures[layout] = draw(figure)
        return drawn_pictures[layout]

    def shown_once(board, name, figure, step):
        show(board, name, Figure((0.1, 0.1)) if name in drawn_pictures else figure, step)
        drawn_pictures[name] = None

    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name != "reports":
            patch.setattr(report, "_data_url", drawn_once)
            patch.setattr(Board, "figure", shown_once)
        yield


@pytest.fixture(scope="session", autouse=True)
def each_export_loaded_once():
    """Commands only read a loaded export, so they can share it for as long as its files stay."""
    load = saved_models.load

    @functools.lru_cache(maxsize=12)
    def load_version(path, _version):
        return load(path)

    def loaded_once(path):
        files = ((file, file.stat()) for file in sorted(Path(path).resolve().rglob("*")))
        return load_version(path, tuple((f, s.st_size, s.st_ctime_ns) for f, s in files))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(saved_models, "load", loaded_once)
        yield


@pytest.fixture(scope="session", autouse=True)
def each_sort_of_model_timed_once():
    """Timing a trial takes a graph of its own, and no test depends on which trial is faster."""
    measure, latencies = Task.latency_ms, {}

    def timed_once(task):
        sort = (task.description.get("form"), *map(type, [task.objective, *task.members]))
        if sort not in latencies:
            latencies[sort] = measure(task)
        return latencies[sort]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Task, "latency_ms", timed_once)
        yield


@pytest.fixture(scope="session", autouse=True)
def no_download_unasked():
    """A search in this process starts from a pretrained encoder only if its test names one."""
    resolve = embeddings.with_default

    def learned_by_default(settings, datasets, *, searches_models):
        return resolve(settings, datasets, searches_models=False)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(embeddings, "with_default", learned_by_default)
        yield


@pytest.fixture(scope="session")
def tiny_encoder(once):
    return once("tiny_encoder", write_tiny_encoder)


@pytest.fixture(scope="session")
def encoder_run(tiny_encoder, once):
    """A model search with every sort of member on the pretrained encoder. It has few rows."""
    options = {"tasks": f"order={once('order', write_order_task)}", **MODEL_SEARCH}
    options |= {"embeddings": tiny_encoder, "retrain_epochs": 2}
    return once("encoder", lambda folder: run_search(SearchSettings(run_dir=folder, **options)))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("CASMAS_DATA"):
        pytest.skip("set CASMAS_DATA to a folder that holds sick, snli, glue, msvd and the others")
    return Path(os.environ["CASMAS_DATA"])


@pytest.fixture(scope="session", autouse=True)
def compiled_programs(once):
    """The processes that tests start share what XLA has compiled, and it compiles in haste."""
    os.environ["XLA_FLAGS"] = (
        "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
    )
    folder = once("xla", Path.mkdir)
    os.environ["TF_XLA_FLAGS"] = f"--tf_xla_persistent_cache_directory={folder}"


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Makes a folder for all workers: the first to ask for it does the work."""
    own = tmp_path_factory.getbasetemp()
    root = own.parent if os.environ.get("PYTEST_XDIST_WORKER") else own

    def made(name, make):
        with filelock.FileLock(root / f"{name}.lock"):
            if not (root / f"{name}.done").exists():
                make(root / name)
                (root / f"{name}.done").touch()
        return root / name

    return made


@pytest.fixture(scope="module")
def toy_kind():
    """Registers the kind of `tests/kinds/toy.py`, and the member that is fitted in NumPy."""
    registry.register(SeriesKind())
    member_types.register_member(LEAST_SQUARES)
    yield
    del registry.KINDS[SeriesKind.name], member_types.NAMED_TYPES[LEAST_SQUARES.name]


@pytest.fixture(scope="session")
def series(once):
    """A folder with tasks of the toy kind, each named after its target."""

    def write(folder):
        folder.mkdir()
        write_series(folder / "total.series", lambda inputs: inputs.sum(axis=1))
        write_series(folder / "first.series", lambda inputs: 2 * inputs[:, 0])
        write_series(folder / "last.series", lambda inputs: 2 * inputs[:, -1])

    return once("series", write)


@pytest.fixture(scope="module")
def series_run(toy_kind, series, once):
    options = {"tasks": series / "total.series", "baselines": "", **WHOLE_SEARCH}
    return once("total", lambda folder: run_search(SearchSettings(run_dir=folder, **options)))


@pytest.fixture(scope="session")
def pets(once):
    return once("pets", write_task)


@pytest.fixture(scope="session")
def search_run(pets, once):
    options = {"tasks": pets, **WHOLE_SEARCH}
    return once("search", lambda folder: run_search(SearchSettings(run_dir=folder, **options)))


@pytest.fixture(scope="session")
def model_run(once):
    """A model search on a task whose label depends on word order, which the linear path misses."""
    options = {"tasks": f"order={once('order', write_order_task)}", **MODEL_SEARCH}
    return once("model", lambda folder: run_search(SearchSettings(run_dir=folder, **options)))


@pytest.fixture(scope="session")
def lstm_run(pets, once):
    options = {"tasks": pets, "cell": "lstm", **SMALL_RUN}
    return once("lstm", lambda folder: run_train(TrainSettings(run_dir=folder, **options)))


@pytest.fixture(scope="session")
def gru_run(pets, once):
    """With an encoder for each text, on a single file that has to be split."""
    options = {"tasks": f"pets={pets}/train.tsv", "cell": "gru", **SMALL_RUN}
    options |= {"separate_encoders": True, "split_seed": 7, "holdout_share": 0.2}
    return once("gru", lambda folder: run_train(TrainSettings(run_dir=folder, **options)))


@pytest.fixture(autouse=True)
def no_zoo_of_the_developers(monkeypatch):
    monkeypatch.delenv("CASMAS_ZOO", raising=False)


@pytest.fixture
def casmas(capsys):
    def call(*arguments, status=0):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert code == status, printed.err
        return printed.err if status else printed.out

    return call


@pytest.fixture
def start():
    """Starts a command of casmas, or another module, in a process that ends with the test."""
    started = []

    def process(arguments, module="casmas_tf", **environment):
        started.append(Process(module, arguments, **environment))
        return started[-1]

    yield process
    for one in started:
        one.close()


def pytest_collection_modifyitems(items):
    """Starts with a long file that would otherwise come last, and leave the other core idle."""
    items.sort(key=lambda item: item.path.name != "test_replicas.py")
