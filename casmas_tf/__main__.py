import sys

from casmas_tf.cli.main import main

sys.exit(main())
