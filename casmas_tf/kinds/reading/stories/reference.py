"""What the published networks for stories have in common."""

from casmas_tf.errors import UserError
from casmas_tf.kinds.reading import space
from casmas_tf.kinds.reading.member import ReadingNetwork
from casmas_tf.kinds.reading.stories.objective import ListedAnswers
from casmas_tf.models.member import Context
from casmas_tf.spaces.model_spec import MemberSpec


class ReferenceNetwork(ReadingNetwork):
    """A whole network to compare the searched one with. It shares no weights with other tasks."""

    usual = space.usual("stories")

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        if not isinstance(context.objective, ListedAnswers):
            raise UserError(
                f"{spec['cell']} chooses from a list of answers, and cannot give spans."
            )
        super().__init__(spec, context._replace(shared=None), seed)
