"""One captioning network, on the shared weights, as a Task."""

import tensorflow as tf

from casmas_tf.cells.axes import Axes
from casmas_tf.cells.encoders import Deferred
from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.export.saved_models import Servable
from casmas_tf.kinds.captions.base_task import BaseCaptionTask
from casmas_tf.kinds.captions.data.splits import CaptionData
from casmas_tf.kinds.captions.description import CaptionDescription
from casmas_tf.kinds.captions.model.batches import CaptionBatch, ClipBatch
from casmas_tf.kinds.captions.model.captioner import BeamCaptioner
from casmas_tf.kinds.captions.model.decoding import BeamSearch, Decoded, greedy
from casmas_tf.kinds.captions.model.network import CaptionModel
from casmas_tf.kinds.captions.model.signatures import frame_front_end
from casmas_tf.seeds import derive_seed
from casmas_tf.spaces.model_spec import Choices


class CaptionTask(BaseCaptionTask):
    """The paper's captioner, which writes by beam search."""

    def __init__(
        self,
        description: CaptionDescription,
        data: CaptionData | None,
        shared: SharedWeights,
        choices: Choices,
        seed: int,
    ) -> None:
        super().__init__(description, data, shared, choices)
        self.averages_weights = bool(choices["average_weights"])
        width = int(choices["input_size"])
        self.encoder = shared.encoder("encoder", input_size=width)
        word_size = description["word_size"] or width
        self.model = CaptionModel(
            self.encoder,
            shared.decoder("decoder", input_size=word_size + width),
            words=self.words,
            mean=description["feature_mean"],
            scale=description["feature_scale"],
            max_frames=description["max_frames"],
            dropout=float(choices["dropout"]),
            seed=derive_seed(seed, self.name),
        )
        self.search = BeamSearch(
            description["beam_size"], description["max_words"], description["length_penalty"]
        )
        self._beam = tf.function(self._trace_beam, autograph=False, reduce_retracing=True)
        if data:
            self.model.start_at_frequencies(self._captions.word_counts)

    def loss(
        self, batch: CaptionBatch, architecture: tf.Tensor | None, seed: tf.Tensor
    ) -> tf.Tensor:
        return self._loss_of(self.model, batch, architecture, seed)

    def reward_fn(self, batch: ClipBatch) -> Deferred:
        """The CIDEr of greedy captions, for a batch of the validation split."""
        encode, cider = self.model.bind(batch.features, batch.lengths), self._cider("validation")

        def reward(architecture: tf.Tensor | None) -> tf.Tensor:
            frames = encode(architecture)
            decoded = greedy(self.model, frames, architecture, max_words=self.search.max_words)
            return tf.reduce_mean(cider(batch.clips, *decoded))

        return reward

    def validation_score(self, architecture: tf.Tensor | None) -> float:
        scores = [
            self._cider("validation")(batch.clips, *self._decode(batch, architecture))
            for batch in self._batches("validation")
        ]
        return 100 * float(tf.reduce_mean(tf.concat(scores, axis=0)))

    def captioner(self, architecture: tf.Tensor | None) -> BeamCaptioner:
        return BeamCaptioner(self.model.extract(architecture), self.search, None)

    def front_end(self) -> Servable:
        return frame_front_end(self.model)

    @property
    def own_variables(self) -> dict[str, tf.Variable]:
        return self.model.own_variables

    @property
    def own_axes(self) -> dict[str, Axes]:
        return self.model.own_axes

    def _decode(self, batch: ClipBatch, architecture: tf.Tensor | None) -> Decoded:
        return self._beam(batch.features, batch.lengths, architecture)

    def _trace_beam(
        self, features: tf.Tensor, lengths: tf.Tensor, architecture: tf.Tensor | None
    ) -> Decoded:
        return BeamCaptioner(self.model, self.search, architecture)(features, lengths)[0]
