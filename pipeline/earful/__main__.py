import sys

from earful.pipeline.cli import main

sys.exit(main())
