"""torchrun ... -m divshift.training PARTITION --store STORE"""

import sys

from divshift.cli.main import run

run(["train", *sys.argv[1:]])
