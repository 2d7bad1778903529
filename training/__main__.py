"""torchrun ... -m divshift.training PARTITION --store STORE"""

import sys

from divshift.cli.main import main

main(["train", *sys.argv[1:]])
