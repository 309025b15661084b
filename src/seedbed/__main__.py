import sys

from seedbed.experiments.cli import main

sys.exit(main())
