"""How many inputs Hypothesis makes for a test. The long run sets PPL_FUZZ higher."""

import os

EXAMPLES = int(os.environ.get("PPL_FUZZ", 100))
