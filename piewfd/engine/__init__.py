"""The life of a run, from launch to deletion. `supervisor.py` owns every live one."""
