"""Run a script, and end as soon as the process that started us is gone, even if it was killed.

python tether.py PARENT_PID IMPORT_FOLDER SCRIPT FLAGS...
"""

import os
import runpy
import sys
import threading
import time


def end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


if __name__ == "__main__":
    _, parent, sys.path[0], *sys.argv = sys.argv
    if os.name == "posix":  # on Windows, a virtual environment's launcher stands between the two
        threading.Thread(target=end_with, args=[int(parent)], daemon=True).start()
    runpy.run_path(sys.argv[0], run_name="__main__")
