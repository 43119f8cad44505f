import sys

from lepcvx.cli import run_script

sys.exit(run_script())
