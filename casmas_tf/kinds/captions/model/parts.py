"""The classes from which a captioner is built."""

from casmas_tf.kinds.captions.model.beam_network import BeamNetwork
from casmas_tf.kinds.captions.model.kernel_path import KernelPath
from casmas_tf.kinds.captions.model.objective import Captions
from casmas_tf.kinds.captions.model.preprocessor import ClipPreprocessor
from casmas_tf.kinds.captions.model.sampling_network import SamplingNetwork
from casmas_tf.models.parts import ModelParts

PARTS = ModelParts(
    ClipPreprocessor,
    Captions,
    {"linear": KernelPath, "network": SamplingNetwork},
    lone_members={"network": BeamNetwork},
)
