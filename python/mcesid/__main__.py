import sys

from mcesid.cli.main import main

sys.exit(main())
