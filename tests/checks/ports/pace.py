"""Slows a port's steps for as long as the file that `SLOW` names exists."""

import os
import time


def pace():
    if os.path.exists(os.environ.get("SLOW", "")):
        time.sleep(0.05)
