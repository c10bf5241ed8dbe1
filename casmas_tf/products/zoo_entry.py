"""Makes the files of a zoo entry from a finished run."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from casmas_tf.cells.choice import is_pretrained, member_type
from casmas_tf.errors import UserError
from casmas_tf.export.cards import CELL
from casmas_tf.files import write_json, write_text
from casmas_tf.kinds.abilities import ExportsCell
from casmas_tf.kinds.registry import kind_named, require
from casmas_tf.planning.model_lookup import chosen_task
from casmas_tf.products.handing_on import check_description
from casmas_tf.products.recipes import Recipe
from casmas_tf.reports import models, searches
from casmas_tf.running import task_building
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.records import ContinualResult, TrainResult
from casmas_tf.runs.stored_model import StoredModel, StoredTask
from casmas_tf.settings import ModelChoice, ZooSettings
from casmas_tf.zoo.entries import FRONT_END, RECIPE
from casmas_tf.zoo.records import TrainedFacts

if TYPE_CHECKING:
    from casmas_tf.models.ensemble import Ensemble

_SCORES = (
    *("kind", "metric", "test", "test_interval", "majority", "examples", "origins"),
    *("selected_on_test", "comparison"),
)


@dataclasses.dataclass(frozen=True)
class TrainedTask:
    """One task of a finished run. `open` finds every mistake, without TensorFlow.

    Attributes:
        whole: Whether the entry gets the whole model, or only the cell and its front end.
        fingerprints: The fingerprint of each task's data in the run.
    """

    name: str
    whole: bool
    result: TrainResult | ContinualResult
    recipe: Recipe
    fingerprints: Mapping[str, str]
    memory: StoredModel

    @classmethod
    def open(cls, settings: ZooSettings) -> "TrainedTask":
        folder, whole = RunFolder(settings.model), settings.part == "model"
        if not folder.result.is_file() or not folder.identity.is_file():
            raise UserError(f"--model: there is no finished casmas run in {settings.model!r}.")
        fingerprints, result = folder.read_identity()["data"], folder.read_result()
        if result["command"] == "tune":
            raise UserError(f"--model: {settings.model} tuned settings, and keeps no model.")
        name = chosen_task(ModelChoice(model=settings.model, task=settings.task), result["tasks"])
        scores = result["tasks"][name]
        if is_pretrained(scores["cell"]):
            raise UserError(
                f"--model: {settings.model} fine-tuned a pretrained model, and has no cell for a "
                "zoo. 'casmas publish' serves it as it is."
            )
        if not whole and not (sort := member_type(scores["cell"])).is_network:
            raise UserError(
                f"--part=cell: a {sort.title} has no cell. Add the whole model instead."
            )
        if not whole:
            require(scores["kind"], ExportsCell, "--part=cell")
        recipe = Recipe.read(result["command"], [f"--flagfile={folder.flags}"])
        memory = StoredModel.load(folder.stored_model_of(name))
        stored = memory.tasks[name]
        # A cell by itself has the vocabulary, but none of the ensemble's other members.
        members = stored.members if whole else [{"cell": stored.cell, "choices": {}, "weight": 0}]
        description = {**stored.description, "spec": {"members": members}}
        check_description(description, keep_rare_words=settings.keep_rare_words)
        return cls(name, whole, result, recipe.under_data(settings.data), fingerprints, memory)

    @property
    def stored(self) -> StoredTask:
        return self.memory.tasks[self.name]

    @property
    def entry_kind(self) -> str:
        return kind_named(self.stored.description["kind"]).wording.model if self.whole else CELL

    def write(self, folder: Path) -> TrainedFacts:
        """Writes the SavedModel, the recipe and the front end. Returns the fields for the card."""
        from casmas_tf.export import saved_models
        from casmas_tf.running import outputs
        from casmas_tf.zoo import pinning

        description, scores = self.stored.description, self.result["tasks"][self.name]
        kind = kind_named(description["kind"])
        model = task_building.load_model(self.memory, self.name, self.recipe.settings)
        save = outputs.save_model if self.whole else outputs.save_cell_with_front_end
        servable = save(model, folder)
        write_text(folder / RECIPE, self.recipe.text())
        if isinstance(kind, ExportsCell) and (front_end := kind.front_end_record(description)):
            (kernel,) = model.network.front_end().weights
            place = [weight is kernel for weight in servable.weights].index(True)
            write_json(folder / FRONT_END, {"weight": place, **front_end}, indent=None)
        loaded = saved_models.load(folder)
        of_kind: Any = kind.wording.zoo_facts(description, whole=self.whole)
        shown: Any = {key: value for key, value in scores.items() if key in _SCORES}
        facts: TrainedFacts = {
            "task": self.name,
            "synthetic": description["synthetic"],
            "spec": model.spec,
            "made_by": self._origin(),
            "recipe": {"command": self.recipe.command, "data": dict(self.fingerprints)},
            "scores": shown | dict(kind.wording.shareable_scores(scores)),
            "units": self.stored.units,
            "input_size": _input_size(model),
            "weights": servable.weight_count,
            "requires": description.get("requires", []),
            "signatures": pinning.describe_signatures(loaded),
            "pinned": pinning.pin(loaded, kind.string_samples, kind.unpinned_outputs),
        }
        facts.update(of_kind)
        if model.frozen_weights if self.whole else model.network.frozen_depth:
            facts["encoder"] = description["backbone"]["name"]
        return facts

    def _origin(self) -> str:
        """Says how the task got its cell and its weights."""
        result = self.result
        if result["command"] == "continual":
            order = " → ".join(step["task"] for step in result["step_details"])
            step = result["tasks"][self.name]["learned_in_step"]
            return f"Continual search under {result['method']}, step {step} of {order}"
        search = result.get("search")
        found = f"Search by {searches.summary(search)}" if search else "A given cell"
        taught = ", with a teacher" if "teacher" in result["tasks"][self.name] else ""
        if members := result["tasks"][self.name].get("members"):
            return f"{found}: {models.model_text(members)}, trained on {self.name}{taught}"
        return f"{found}; then trained on {self.name} from scratch{taught}"


def _input_size(model: "Ensemble") -> int:
    """Returns the width of what the cell reads. In an ensemble that includes any flags."""
    if model.is_lone:
        return int(model.network.choices["input_size"])
    return model.network.encoder.input_size if member_type(model.cell).has_encoder else 0
