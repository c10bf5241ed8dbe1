"""A file of any usual format as named columns and numbered rows."""

from casmas_tf.data.tables.reading import SUFFIXES as SUFFIXES
from casmas_tf.data.tables.reading import read_shards as read_shards
from casmas_tf.data.tables.reading import read_table as read_table
from casmas_tf.data.tables.table import Row as Row
from casmas_tf.data.tables.table import Table as Table
from casmas_tf.data.tables.table import column_key as column_key
