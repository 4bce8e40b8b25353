"""`on_langgraph.py WORK STEPS DATABASE` prints the seconds that LangGraph takes, on SQLite with sync durability."""

import operator
import sys
import time
from typing import Annotated, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt

WIDTH = 16
CONFIG = {"configurable": {"thread_id": "bench"}, "recursion_limit": 10**6}


class Count(TypedDict):
    done: Annotated[int, operator.add]


def timed(action, *arguments):
    began = time.perf_counter()
    return action(*arguments, CONFIG, durability="sync"), time.perf_counter() - began


def sequence(steps, saver):
    graph = StateGraph(Count).add_node("step", lambda _: {"done": 1}).add_edge(START, "step")
    graph.add_conditional_edges("step", lambda state: "step" if state["done"] < steps else END)
    state, seconds = timed(graph.compile(checkpointer=saver).invoke, {"done": 0})
    return state["done"], seconds


def wide(steps, saver):
    step = task(lambda: 1, name="step")

    @entrypoint(checkpointer=saver)
    def workflow(_):
        return sum(each.result() for _ in range(steps // WIDTH) for each in [step() for _ in range(WIDTH)])

    return timed(workflow.invoke, 1)


def replay(steps, saver):
    step = task(lambda: 1, name="step")

    @entrypoint(checkpointer=saver)
    def workflow(_):
        done = sum(step().result() for _ in range(steps))
        interrupt("go on?")
        return done

    timed(workflow.invoke, 1)
    return timed(workflow.invoke, Command(resume=True))


if __name__ == "__main__":
    work, steps, database = sys.argv[1:]
    with SqliteSaver.from_conn_string(database) as checkpointer:
        done, seconds = {"sequence": sequence, "wide": wide, "replay": replay}[work](int(steps), checkpointer)
    assert done == int(steps)
    print(seconds)
