"""`casmas continual`."""

from casmas_tf import cluster
from casmas_tf.pipeline.continual.plan import make_plan
from casmas_tf.pipeline.run_setup import Result, run_in_folder, warn_of_small_validation
from casmas_tf.runs.folder import RunFolder
from casmas_tf.settings import ContinualSettings


def run_continual(settings: ContinualSettings, *, export: bool = True) -> Result:
    """Learns task after task, and scores all so far after each. Returns `result.json`.

    Args:
        export: Whether to write the SavedModels. A study that wants only scores is faster without.
    """
    plan = make_plan(settings)

    def work(folder: RunFolder) -> Result:
        warn_of_small_validation(data for data in plan.new_data if not plan.cells)
        from casmas_tf.pipeline.continual.steps import ContinualRun

        run = ContinualRun(plan, folder)
        run.learn()
        return cluster.on_chief(lambda: run.finish(export=export))

    return run_in_folder("continual", plan.settings, plan.new_data, work, plan.inputs)
