"""`on_dbos.py WORK STEPS DATABASE` prints the seconds that DBOS takes, on its default of SQLite."""

import asyncio
import sys
import time

from dbos import DBOS

WIDTH = 16


@DBOS.step()
def step():
    return 1


@DBOS.step()
async def async_step():
    return 1


@DBOS.workflow()
def sequence(steps):
    return sum(step() for _ in range(steps))


@DBOS.workflow()
async def wide(steps):
    return sum([sum(await asyncio.gather(*(async_step() for _ in range(WIDTH)))) for _ in range(steps // WIDTH)])


if __name__ == "__main__":
    work, steps, database = sys.argv[1:]
    DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{database}", "log_level": "ERROR"})
    DBOS.launch()
    began = time.perf_counter()
    done = sequence(int(steps)) if work == "sequence" else asyncio.run(wide(int(steps)))
    seconds = time.perf_counter() - began
    DBOS.destroy()
    assert done == int(steps)
    print(seconds)
