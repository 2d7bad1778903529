"""torchrun ... -m divshift.training PARTITION --store STORE"""

import sys

from divshift.cli.main import main, tune_torch

tune_torch()
main(["train", *sys.argv[1:]])
