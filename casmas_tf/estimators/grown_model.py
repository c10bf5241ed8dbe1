"""A held run that has taken further steps in memory."""

import dataclasses
import functools
import tempfile
from collections.abc import Mapping
from typing import Any, Self, cast

from casmas_tf.data.given_rows import LabelTypes
from casmas_tf.data.sources import Source
from casmas_tf.errors import UserError
from casmas_tf.estimators.held_model import HeldModel
from casmas_tf.estimators.quiet import messages_dropped, quiet_tensorflow
from casmas_tf.export.cards import Card, members_of
from casmas_tf.export.models import ExportedModel
from casmas_tf.kinds.registry import kind_named
from casmas_tf.kinds.trained_model import TrainedModel
from casmas_tf.planning import growing
from casmas_tf.planning.continual import plan_finishing
from casmas_tf.planning.earlier_run import EarlierRun
from casmas_tf.running.task_building import load_model
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.stored_model import StoredModel
from casmas_tf.settings import ContinualSettings


@dataclasses.dataclass(frozen=True)
class GrownModel:
    """It answers from its weights. An export takes far longer than a step, so `finished` makes it.

    Attributes:
        base: The files from before those steps.
        run: That run, with the weights and the steps of now.
    """

    base: HeldModel
    run: EarlierRun = dataclasses.field(repr=False)

    @classmethod
    def of(cls, held: "HeldModel | GrownModel", method: str) -> "GrownModel":
        """`method` is the estimator's, for an error message."""
        if isinstance(held, GrownModel):
            return held
        card: Mapping[str, Any] = held.card
        if not held.result or not members_of(held.card) or card["form"] == "choice":
            raise UserError(
                f"{method} needs the whole run of a model search on texts or pairs, and this "
                "model is a single network, a choice or only an export. Use fit with all rows."
            )
        with held.on_disk(export=False) as folder:
            run = EarlierRun.open(_settings(card["task"], folder, f"{folder}-unused"))
            return cls(held, dataclasses.replace(run, memory=run.memory.in_memory()))

    def with_rows(self, source: Source) -> Self:
        memory, settings = self.run.memory, _settings(source.name, "unused", "unused")
        kept = growing.flags_kept_by(memory.tasks[source.name], settings)
        settings = dataclasses.replace(settings, **kept, unlabelled=())
        with messages_dropped(), quiet_tensorflow():
            from casmas_tf.running.continual.growing_step import learn_addition

            data = growing.load_addition(source, settings, memory)
            return self._after(learn_addition(data, memory).unscored_in(memory))

    def with_names(self, names: Mapping[str, str], label_types: LabelTypes) -> Self:
        with quiet_tensorflow():
            from casmas_tf.running.continual.growing_step import learn_names

            trained = learn_names(self.card["task"], names, self.run.memory)
        trained.stored.description["label_types"] = label_types
        return self._after(trained.unscored_in(self.run.memory))

    @functools.cached_property
    def card(self) -> Card:
        stored = self.run.memory.tasks[self.base.card["task"]]
        spec = {**self.base.card["spec"], "members": list(stored.members)}
        return cast(
            Card, {**stored.description, "cell": stored.cell, "units": stored.units, "spec": spec}
        )

    @functools.cached_property
    def trained(self) -> TrainedModel[Any]:
        with quiet_tensorflow():
            servable = load_model(self.run.memory, self.card["task"]).servable()
        export = ExportedModel.in_memory(servable, self.card)
        return kind_named(self.card["kind"]).trained_model(export)

    @functools.cached_property
    def finished(self) -> HeldModel:
        task = self.card["task"]
        with (
            self.base.on_disk(export=False) as earlier,
            tempfile.TemporaryDirectory(prefix="casmas-") as folder,
        ):
            run = dataclasses.replace(self.run, folder=RunFolder(earlier))
            return HeldModel.made_by(plan_finishing(run, _settings(task, earlier, folder)), task)

    def __reduce__(self) -> Any:
        """A pickle has the export, which answers on a machine without the encoder's files."""
        return dataclasses.replace, (self.finished,)

    def _after(self, memory: StoredModel) -> Self:
        return dataclasses.replace(self, run=dataclasses.replace(self.run, memory=memory))


def _settings(task: str, from_run: Any, run_dir: Any) -> ContinualSettings:
    return ContinualSettings(tasks=[task], add_to=[task], from_run=from_run, run_dir=run_dir)
