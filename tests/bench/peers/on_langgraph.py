"""`on_langgraph.py WORK STEPS DATABASE` prints the seconds that LangGraph takes, on SQLite with sync durability."""

import operator
import sys
import time
from typing import Annotated, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send, interrupt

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
    """Even with its join, this is faster than 16 `task` futures at a time."""
    graph = StateGraph(Count).add_node("step", lambda _: {"done": 1}).add_node("join", lambda _: {})
    graph.add_edge(START, "join").add_edge("step", "join")
    graph.add_conditional_edges("join", lambda state: [Send("step", {})] * WIDTH if state["done"] < steps else END)
    state, seconds = timed(graph.compile(checkpointer=saver).invoke, {"done": 0})
    return state["done"], seconds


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
