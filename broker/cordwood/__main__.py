import sys

from cordwood.cli import main

sys.exit(main())
