"""Makes several tasks' models use one variable for the weights that they have in common."""

import hashlib
from collections.abc import Sequence

from casmas_tf.kinds.text.ensemble.network import WordNetwork
from casmas_tf.kinds.text.ensemble.pool import Pool
from casmas_tf.kinds.text.linear.blocks import ReadingPath, tables_of
from casmas_tf.kinds.text.linear.member import LinearMember
from casmas_tf.models.ensemble import Ensemble


def share_equal_weights(models: Sequence[Ensemble]) -> None:
    """Implements `ModelParts.share_equal_weights`."""
    pool = Pool(lambda variable: hashlib.sha256(variable.numpy().tobytes()).digest())
    paths = list[ReadingPath]()
    for model in (model for model in models if not model.is_lone):
        lexicon = model.preprocessor.lexicon
        lexicon.table = pool.variable("table", lexicon.table)
        for member in model.members:
            if isinstance(member, WordNetwork):
                member.share(list(member.variables), pool)
            elif isinstance(member, LinearMember):
                path = member.path
                if isinstance(path, ReadingPath):
                    path.blocks = [pool.first("block", block, block) for block in path.blocks]
                    paths.append(path)
                root = path.root if isinstance(path, ReadingPath) else path
                root.variables = {n: pool.variable(n, v) for n, v in root.variables.items()}
                member.use(path)
    tables = tables_of({id(block): block for path in paths for block in path.blocks}.values())
    for path in paths:
        path.tables = tables
