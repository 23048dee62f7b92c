"""Run a command and write its status, time and peak memory: stopwatch.py REPORT COMMAND...

Linux counts a parent's memory in its child's peak, so the parent must be this small process.
"""

import os
import resource
import sys
import time

MEMORY_CAP = 8 << 30  # bytes, so that a leak cannot exhaust the machine

report, *command = sys.argv[1:]
resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
seconds = time.perf_counter() - start
with open(report, "w") as file:
    print(os.waitstatus_to_exitcode(status), seconds, usage.ru_maxrss / 1024, file=file)
