"""What each command can be told. A field here is a flag of the same name on the command line."""

from casmas_tf.settings.base import Settings as Settings
from casmas_tf.settings.base import SettingsError as SettingsError
from casmas_tf.settings.base import flag_text as flag_text
from casmas_tf.settings.runs import CellSearchSettings as CellSearchSettings
from casmas_tf.settings.runs import ContinualSettings as ContinualSettings
from casmas_tf.settings.runs import FinalSettings as FinalSettings
from casmas_tf.settings.runs import RunSettings as RunSettings
from casmas_tf.settings.runs import SearchSettings as SearchSettings
from casmas_tf.settings.runs import TrainSettings as TrainSettings
from casmas_tf.settings.runs import TuneSettings as TuneSettings
from casmas_tf.settings.tasks import BackboneSettings as BackboneSettings
from casmas_tf.settings.tasks import ColumnSettings as ColumnSettings
from casmas_tf.settings.tasks import DataSettings as DataSettings
from casmas_tf.settings.tasks import ModelSettings as ModelSettings
from casmas_tf.settings.tasks import TaskSettings as TaskSettings
from casmas_tf.settings.tasks import TextSettings as TextSettings
from casmas_tf.settings.tools import CompareSettings as CompareSettings
from casmas_tf.settings.tools import EvaluateSettings as EvaluateSettings
from casmas_tf.settings.tools import ExtractSettings as ExtractSettings
from casmas_tf.settings.tools import InspectSettings as InspectSettings
from casmas_tf.settings.tools import ModelChoice as ModelChoice
from casmas_tf.settings.tools import PredictSettings as PredictSettings
from casmas_tf.settings.tools import ScoreSettings as ScoreSettings
